from contextlib import closing

import pytest

from tests.shop.receiver import Receiver


@pytest.fixture
def absent_receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def receiver(absent_receiver):
    return absent_receiver.start()
