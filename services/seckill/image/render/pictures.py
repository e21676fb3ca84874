"""From a file as a camera or an editor saved it to an upright, 8-bit sRGB rendition with no metadata.

These functions block, and do no I/O. Every picture goes through libvips' thumbnailer, which shrinks a JPEG or a WebP
while decoding it and streams most other files, so that the full-size pixels seldom exist.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyvips

from seckill.runtime.settings.image import Preset
from seckill.sale.refusals import Code, Refusal
from seckill.v1.image_pb2 import IMAGE_FORMAT_JPEG, IMAGE_FORMAT_WEBP, ImageFormat

ACCEPTED = "JPEG, PNG, WebP, GIF, TIFF or AVIF"
MAX_SIDE_PIXELS = 30_000
REDUCED_PIXELS = 800
# A decoder's time grows with each scan of a progressive JPEG, and a scan can take ten bytes. Editors write about ten.
MAX_JPEG_SCANS = 200

_LOADERS = ("Jpeg", "Png", "Webp", "Nsgif", "Tiff", "Heif")
_is_accepted = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8|II[*+]\0|MM\0[*+]|....ftypavi[fs]", re.DOTALL).match
_is_svg = re.compile(rb"(\xef\xbb\xbf)?\s*<(.{0,2000}<)?svg", re.DOTALL | re.IGNORECASE).match
_is_heic = re.compile(rb"....ftyp(hei|hev|mif1)", re.DOTALL).match
# The start of a scan: its marker, and a length that agrees with its number of components.
_SCAN_HEADERS = [bytes([0xFF, 0xDA, 0, 6 + 2 * components, components]) for components in (1, 2, 3, 4)]


@dataclass(frozen=True)
class Picture:
    """A file whose header is within the limits."""

    data: bytes
    width: int
    height: int
    has_profile: bool
    is_plain_jpeg: bool
    """Upright and sRGB as it is stored."""
    decoding_bytes: int
    """Roughly the memory that decoding takes. Zero for a file that streams."""


def configure_libvips() -> None:
    """For a process that renders uploads. It affects every user of libvips in the process."""
    logging.getLogger("pyvips").setLevel(logging.ERROR)  # it reports every step, and every oddity of a file
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(1)  # renders run side by side instead, which costs less CPU for each
    pyvips.operation_block_set("VipsForeignLoad", True)
    for loader in _LOADERS:
        pyvips.operation_block_set(f"VipsForeignLoad{loader}Buffer", False)


def open_picture(data: bytes, *, max_pixels: int) -> Picture:
    """Reads only the header."""
    if not _is_accepted(data):
        raise Refusal(Code.BAD_REQUEST, f"The file is {_describe_unsupported(data[:4096])}. Send a {ACCEPTED} image.")
    with _decoding():
        header = pyvips.Image.new_from_buffer(data, "", access="sequential")
    width, height, fields = header.width, header.height, header.get_fields()
    if width * height > max_pixels or max(width, height) > MAX_SIDE_PIXELS:
        limits = f"{max_pixels:,} pixels in all and {MAX_SIDE_PIXELS:,} a side"
        raise Refusal(Code.TOO_LARGE, f"The image is {width} x {height} pixels; the limit is {limits}.")
    loader = header.get("vips-loader")
    if loader.startswith("jpeg") and sum(map(data.count, _SCAN_HEADERS)) > MAX_JPEG_SCANS:
        raise Refusal(Code.TOO_LARGE, f"The JPEG has more than {MAX_JPEG_SCANS} progressive scans. Save it again.")
    orientation = header.get("orientation") if "orientation" in fields else 1
    if orientation >= 5:
        width, height = height, width
    streams = loader.startswith(("jpeg", "png")) and "interlaced" not in fields
    decoding_bytes = 0 if streams else width * height * header.bands * 2
    has_profile = "icc-profile-data" in fields
    is_plain_jpeg = loader.startswith("jpeg") and header.bands == 3 and orientation == 1 and not has_profile
    return Picture(data, width, height, has_profile, is_plain_jpeg, decoding_bytes)


def check_and_reduce(picture: Picture) -> bytes:
    """Decodes to the last row, as only that shows that the file is not cut short.

    Decoding is most of the cost of a small rendition, so the result is returned as a reduced copy to render those from.
    """
    with _decoding():
        image = _shrink(picture, Preset(width=REDUCED_PIXELS, height=REDUCED_PIXELS))
        reduced: bytes = (
            image.pngsave_buffer(compression=1, keep="none")
            if image.hasalpha()
            else image.jpegsave_buffer(Q=95, subsample_mode="off", keep="none")
        )
        return reduced


def is_enough_for(preset: Preset, width: int = REDUCED_PIXELS, height: int = REDUCED_PIXELS) -> bool:
    """Whether a reduced copy would be at least halved, which hides that it has been compressed once more."""
    scales = preset.width / width, preset.height / height
    return (max(scales) if preset.fit == "cover" else min(scales)) <= 0.5


def render(picture: Picture, preset: Preset, image_format: ImageFormat.ValueType) -> bytes:
    with _decoding():
        image = _shrink(picture, preset)
        encoded: bytes
        if image_format == IMAGE_FORMAT_JPEG:
            opaque = image.flatten(background=255) if image.hasalpha() else image
            encoded = opaque.jpegsave_buffer(Q=preset.quality, optimize_coding=True, keep="none")
        elif image_format == IMAGE_FORMAT_WEBP:
            # The default effort of 4 takes over twice the time for a few percent of the size.
            encoded = image.webpsave_buffer(Q=preset.quality, effort=2, keep="none")
        else:
            encoded = image.pngsave_buffer(filter="paeth", keep="none")
        return encoded


def _shrink(picture: Picture, preset: Preset) -> pyvips.Image:
    halves = preset.fit == "contain" and max(picture.width / preset.width, picture.height / preset.height) == 2
    if halves and picture.is_plain_jpeg and min(picture.width, picture.height) > 1:
        # The decoder alone gives the right size, as it does for a reduced copy and the default thumbnail.
        return pyvips.Image.jpegload_buffer(picture.data, shrink=2, access="sequential", fail_on="error")
    fit = {"crop": "centre"} if preset.fit == "cover" else {"size": "down"}
    colour = {"output_profile": "srgb"} if picture.has_profile else {}
    # Cameras write files that draw warnings and decode well, so only errors fail.
    image = pyvips.Image.thumbnail_buffer(
        picture.data, preset.width, height=preset.height, option_string="fail_on=error", **fit, **colour
    )
    return image if image.interpretation == "srgb" else image.colourspace("srgb")


def _describe_unsupported(start: bytes) -> str:
    if not start:
        return "empty"
    if _is_svg(start):
        return "SVG, which can carry scripts"
    return "HEIC, which cannot be decoded here" if _is_heic(start) else "not an image of a known format"


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        # libvips' own words are left out: its threads share one error buffer, so they may be about another file.
        raise Refusal(Code.BAD_REQUEST, "The image is truncated or damaged. Save it again and resend it.") from error
