"""The image process: its gRPC service, the consumers of its two queues, and the sweep."""

import sys
from functools import partial

from redis.asyncio import Redis

from seckill.broker.consume import Consumer
from seckill.broker.interface import Broker
from seckill.broker.streams import StreamsBroker
from seckill.image.jobs.publisher import ImagePublisher
from seckill.image.jobs.purges import PurgeQueue
from seckill.image.jobs.refreshes import RefreshQueue
from seckill.image.jobs.sweep import CHECK_EVERY_S, Sweeper
from seckill.image.render.pictures import configure_libvips
from seckill.image.render.renderer import Renderer, keep_heap_small
from seckill.image.render.renditions import RenditionLoader
from seckill.image.service import ImageService
from seckill.image.store.editions import EditionIndex
from seckill.image.store.listings import Listings
from seckill.image.store.redis import ImageRedis
from seckill.image.store.storage import Storage
from seckill.runtime.process import Process
from seckill.runtime.rpc.server import serve_grpc
from seckill.runtime.settings import Settings
from seckill.runtime.stores.redis import connect_redis
from seckill.v1.image_pb2_grpc import add_ImageServiceServicer_to_server


def assemble(settings: Settings, storage: Storage, redis: Redis, broker: Broker) -> ImageService:
    presets, max_bytes = settings.image_presets, settings.image_max_bytes
    image_redis, renderer = ImageRedis(redis, settings.prefix), Renderer(settings)
    listings = Listings(storage)
    editions = EditionIndex(storage, image_redis, listings)
    renditions = RenditionLoader(storage, image_redis, renderer, max_bytes)
    purges = PurgeQueue(broker, storage, image_redis, settings)
    publisher = ImagePublisher(storage, image_redis, editions, renderer, renditions, purges, presets, max_bytes)
    refreshes = RefreshQueue(broker, image_redis, publisher)
    return ImageService(storage, listings, editions, renditions, publisher, refreshes, presets)


async def main(process: Process) -> None:
    process.require("redis_url", "image_store_url", "internal_token")
    settings = process.settings
    try:
        storage = Storage(settings.image_store_url)
    except ValueError as error:
        sys.exit(f"SECKILL_IMAGE_STORE_URL: {error}")
    configure_libvips()
    keep_heap_small()
    redis = connect_redis(settings)
    broker = StreamsBroker(redis, settings.prefix)
    service = assemble(settings, storage, redis, broker)

    refreshes, purges = service.refreshes, service.publisher.purges
    for jobs in (refreshes, purges):
        process.spawn(Consumer(broker, jobs.queue, jobs).run(process.stopping))
    sweeper = Sweeper(storage, redis, refreshes, purges, settings.prefix)
    process.every(CHECK_EVERY_S, sweeper.run_if_due, "Looking for lost image jobs")
    async with serve_grpc(settings, {"seckill.v1.ImageService": partial(add_ImageServiceServicer_to_server, service)}):
        await process.serve_until_stopped()
    await process.end_background_work()
    await redis.aclose()
