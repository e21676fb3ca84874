import socket

import psutil

from seckill.broker import open_broker
from seckill.runtime.settings import Settings


async def test_an_idle_connection_is_kept_alive(kafka_url, prefix):
    def connections():
        port = int(kafka_url.rpartition(":")[2])
        return {each for each in psutil.Process().net_connections("tcp") if each.raddr[1:] == (port,)}

    others, broker = connections(), open_broker(Settings(broker_url=kafka_url, prefix=prefix))
    await broker.provision("drop", 1)
    await broker.publish("drop", b"record")
    kept_alive = set()
    for each in connections() - others:
        with socket.fromfd(each.fd, each.family, each.type) as connection:
            kept_alive.add(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
    await broker.close()
    assert kept_alive == {1}
