"""Photos for the image benchmarks, and their upload to the stack that the environment names."""

import os
import secrets
from urllib.parse import urlsplit

import pyvips
import urllib3

from seckill_cli.sample_picture import sample_picture


def stack_url(variable: str) -> str:
    url = os.environ.get(variable, "")
    if urlsplit(url).hostname != "127.0.0.1":
        raise SystemExit(f"Source a local stack's env first: {variable} must be on 127.0.0.1.")
    return url


def camera_photo(width: int = 4000, *, progressive: bool = False) -> bytes:
    """A 4:3 JPEG with a sensor's grain, which makes it as large, and as slow to decode, as a phone's."""
    scene = pyvips.Image.thumbnail_buffer(sample_picture(), width, height=width * 3 // 4, crop="centre")
    grain = pyvips.Image.gaussnoise(scene.width, scene.height, mean=0, sigma=5, seed=1)
    photo: bytes = (scene + grain).cast("uchar").jpegsave_buffer(Q=88, interlace=progressive, keep="none")
    return photo


def upload_copies(photo: bytes, count: int) -> list[str]:
    """Returns their names. Each is an image of its own, and shares no work with the others."""
    run = secrets.token_hex(4)
    names = [f"bench-{run}-{number}.jpg" for number in range(count)]
    headers = {"Authorization": f"Bearer {os.environ['SECKILL_SHOP_TOKEN']}"}
    for name in names:
        url = f"{stack_url('SECKILL_SHOP_URL')}/v1/images/{name}"
        answer = urllib3.request("PUT", url, body=photo, headers=headers, timeout=90)
        if answer.status != 200:
            raise SystemExit(f"An upload failed: {answer.data.decode()}")
    return names
