"""Each API serves its own OpenAPI document, made of its file and the components that both share."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import yaml

from seckill.gateway.app import Gateway
from seckill.gateway.http.responses import json_response


def _read(name: str) -> Any:
    return yaml.load(files("seckill.gateway").joinpath("openapi", f"{name}.yaml").read_bytes(), yaml.CSafeLoader)


def document(api: str) -> Any:
    whole = _read(api)
    whole["info"]["version"] = version("seckill")
    for kind, shared in _read("common").items():
        whole["components"].setdefault(kind, {}).update(shared)
    return whole


def mount(gateway: Gateway) -> None:
    buyers, shop = json_response(document("buyers")), json_response(document("shop"))
    gateway.buyers.direct("GET", "/openapi.json", lambda _: buyers)
    gateway.shop.direct("GET", "/openapi.json", lambda _: shop)
