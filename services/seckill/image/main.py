"""The image process."""

from seckill.runtime.process import Process
from seckill.runtime.rpc import serve_grpc


async def main(process: Process) -> None:
    process.require("redis_url", "image_store_url", "internal_token")
    async with serve_grpc(process.settings, {}):
        await process.serve_until_stopped()
