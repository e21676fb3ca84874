"""The ledger's own guards, with no gate in front of them."""

import random
from collections import Counter

import pytest

from seckill.migrations.main import upgrade
from seckill.order.intake import store
from seckill.order.ledger.definitions import define
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine
from seckill.v1.ledger_pb2 import DefineRequest
from seckill.v1.sale_pb2 import Event
from tests.support.backend import queued


@pytest.mark.parametrize("seed", range(3))
def test_the_ledger_takes_just_what_the_limits_allow_whether_or_not_they_are_in_reach(database_url, seed):
    chance, engine = random.Random(seed), open_engine(Settings(database_url=database_url))
    upgrade(engine)
    limit, shoe_limit = chance.randint(20, 40), chance.randint(10, 30)
    items = [{"sku": "shoe", "stock": 1000, "limit_per_buyer": shoe_limit}, {"sku": "hat", "stock": 1000}]
    event = Event(name="drop", items=items, limit_per_buyer=limit, partitions=1)
    with engine.begin() as connection:
        define(connection, DefineRequest(name="drop", event=event))
    held, stored = Counter(), []
    for start in range(0, 90, 3):
        batch = queued("drop", range(start, start + 3), chance.choice(["ann", "ann", "bob"]))
        due = []
        for order in batch:
            order.sku, order.quantity = chance.choice(["shoe", "hat"]), chance.randint(1, 3)
            after = held + Counter({order.buyer: order.quantity, (order.buyer, order.sku): order.quantity})
            if after[order.buyer] <= limit and after[order.buyer, "shoe"] <= shoe_limit:
                held, due = after, [*due, order]
        with engine.begin() as connection:
            assert list(store.store(connection, "drop", stored[-2:] + batch, capped=False).orders) == due
        stored += due
    engine.dispose()
    assert 0 < len(stored) < 90
