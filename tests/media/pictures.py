"""Draws pictures, and saves them in each way that a client might."""

import base64
import io
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Those that the miniature can name.
COLOURS = {
    "red": (220, 20, 20),
    "green": (20, 180, 20),
    "blue": (20, 20, 220),
    "yellow": (235, 235, 20),
    "black": (15, 15, 15),
    "white": (240, 240, 240),
}
PNG_MARK = b"\x89PNG\r\n\x1a\n"
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]  # each pass's first x and y, and their steps

# What a camera does to an upright picture, for each EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def halves(left: str, right: str, size: tuple[int, int] = (128, 96)) -> Image.Image:
    image = Image.new("RGB", size, COLOURS[left])
    image.paste(COLOURS[right], (size[0] // 2, 0, *size))
    return image


def noise(width: int, height: int, seed: int = 0) -> Image.Image:
    rng = np.random.default_rng(seed)
    return Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))


def save(image: Image.Image, kind: str = "PNG", mode: str | None = None, **options: Any) -> bytes:
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def turned(image: Image.Image, kind: str, orientation: int, endian: str = ">") -> bytes:
    exif = Image.Exif()
    exif.endian = endian
    exif[0x10F], exif[0x112] = "A maker", orientation
    return save(image.transpose(TURNS[orientation]), kind, exif=exif)


def translucent(image: Image.Image, kind: str, mode: str = "RGBA") -> bytes:
    image = image.convert(mode)
    image.putalpha(noise(*image.size, seed=1).getchannel(0).point(lambda value: 255 - value // 16))
    return save(image, kind)


def chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_of(
    size: tuple[int, int], lines: bytes, bits: int, colour: int, interlace: int, more: bytes = b""
) -> bytes:
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, bits, colour, 0, 0, interlace))
    return PNG_MARK + header + more + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def unusual_png(image: Image.Image, bits: int = 8, interlaced: bool = False) -> bytes:
    """Pillow reads these, but does not write them. The low bytes of 16 bits are unlike the high."""
    samples: NDArray[Any] = np.asarray(image)
    if bits == 16:
        samples = (samples.astype(np.uint16) * 256 + (255 - samples)).astype(">u2")
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    lines = b"".join(b"\0" + line.tobytes() for part in passes for line in part if line.size)
    return png_of(image.size, lines, bits, 2 if image.mode == "RGB" else 0, interlaced)


def animated(image: Image.Image, kind: str) -> bytes:
    return save(image, kind, save_all=True, append_images=[noise(*image.size, seed=2)])


WRITERS: dict[str, Callable[[Image.Image], bytes]] = {
    "jpeg": partial(save, kind="JPEG"),
    "jpeg-progressive": partial(save, kind="JPEG", progressive=True, subsampling=0),
    "jpeg-cmyk": partial(save, kind="JPEG", mode="CMYK"),
    "jpeg-grey": partial(save, kind="JPEG", mode="L"),
    **{f"jpeg-exif-{n}": partial(turned, kind="JPEG", orientation=n) for n in TURNS},
    "jpeg-exif-little-endian": partial(turned, kind="JPEG", orientation=6, endian="<"),
    "png": save,
    "png-palette": lambda image: save(image.quantize(200)),
    "png-palette-transparent": lambda image: save(image.quantize(4), transparency=b"\xf0\xf8"),
    "png-grey-1-bit": lambda image: save(image.convert("1", dither=Image.Dither.NONE)),
    "png-alpha": partial(translucent, kind="PNG"),
    "png-grey-alpha": partial(translucent, kind="PNG", mode="LA"),
    "png-16-bit": partial(unusual_png, bits=16),
    "png-interlaced": partial(unusual_png, interlaced=True),
    "png-exif": partial(turned, kind="PNG", orientation=8),
    "png-animated": partial(animated, kind="PNG"),
    "webp": partial(save, kind="WEBP"),
    "webp-lossless": partial(save, kind="WEBP", lossless=True),
    "webp-alpha": partial(translucent, kind="WEBP"),
    "webp-exif": partial(turned, kind="WEBP", orientation=5),
    "webp-animated": partial(animated, kind="WEBP"),
}


def over_white(image: Image.Image) -> Image.Image:
    """As vLLM blends."""
    layer, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    page.paste(layer, mask=layer.getchannel("A"))
    return page


def clear_left() -> Image.Image:
    """Blue on the right. Under the transparent left lies black."""
    image = halves("black", "blue").convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, image.width // 2, image.height))
    return image


def part(source: Image.Image | bytes | str, **fields: str) -> dict[str, Any]:
    """A message's part. A file is labelled as PNG whatever it is, as many clients do."""
    if not isinstance(source, str):
        file = source if isinstance(source, bytes) else save(source)
        source = "data:image/png;base64," + base64.b64encode(file).decode()
    return {"type": "image_url", "image_url": {"url": source, **fields}}


def asking(*sources: Image.Image | bytes | str) -> list[dict[str, Any]]:
    """The messages to which the miniature answers with an image's colours."""
    question = {"type": "text", "text": "What do you see?"}
    return [{"role": "user", "content": [*map(part, sources), question]}]
