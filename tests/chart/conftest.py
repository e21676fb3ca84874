from pathlib import Path

import pytest

from tests.chart.rendering import CHART, render

PRODUCTION = ("-f", CHART / "values-production.yaml")
VARIANTS = {
    "default": ({},),
    "other-stores": ({"broker": {"bundled": {"type": "rabbitmq"}}, "database": {"bundled": {"type": "postgresql"}}},),
    "production": ({}, *PRODUCTION),
    "everything": ({}, *PRODUCTION, "-f", Path(__file__).with_name("everything.yaml")),
}


@pytest.fixture(params=VARIANTS)
def variant(request):
    return render(*VARIANTS[request.param])


@pytest.fixture
def everything():
    return render(*VARIANTS["everything"])
