"""Decoding and resizing, against Pillow."""

import io
import subprocess

import numpy as np
import pytest
from media.pictures import WRITERS, chunk, noise, over_white, png_of, save, unusual_png
from PIL import Image, ImageOps


@pytest.fixture
def dump(build_dir):
    def run(file, *size):
        command = [build_dir / "tests/media/dump-pixels", *map(str, size)]
        result = subprocess.run(command, input=file, capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")
        return Image.open(io.BytesIO(result.stdout))

    return run


def distance(a, b):
    assert a.size == b.size
    return np.abs(np.asarray(a, dtype=int) - np.asarray(b, dtype=int)).max()


def as_pillow_reads(file):
    return over_white(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize("name", WRITERS)
def test_decoding_is_pillows(dump, name):
    file = WRITERS[name](noise(53, 37))
    assert distance(dump(file), as_pillow_reads(file)) == 0


def every_alpha():
    """Each level of red meets each level of alpha."""
    ramp = Image.linear_gradient("L")
    return Image.merge("RGBA", [ramp, *noise(256, 256).split()[1:], ramp.rotate(90)])


def keyed(image, mode):
    image = image.convert(mode)
    return save(image, transparency=image.getpixel((3, 3)))


CLEAR = {
    "png": save,
    "png-grey": lambda image: save(image, mode="LA"),
    "png-palette": lambda image: save(image.quantize(200)),
    "png-palette-key": lambda image: keyed(image.convert("RGB").quantize(4), "P"),
    "png-colour-key": lambda image: keyed(image.convert("RGB").quantize(4), "RGB"),
    "png-grey-key": lambda image: keyed(image, "L"),
    "png-animated": WRITERS["png-animated"],
    "webp": WRITERS["webp"],
    "webp-lossless": lambda image: save(image, "WEBP", lossless=True, exact=True),
    "webp-animated": WRITERS["webp-animated"],
}


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("name", CLEAR)
def test_transparency_is_blended_over_white(dump, name):
    file = CLEAR[name](every_alpha())
    assert distance(dump(file), as_pillow_reads(file)) == 0
    assert distance(dump(file), Image.open(io.BytesIO(file)).convert("RGB")) > 50


@pytest.mark.parametrize(("mode", "colour_type"), [("RGBA", 6), ("LA", 4)])
def test_16_bit_alpha(dump, mode, colour_type):
    image = every_alpha().convert(mode)
    lines = b"".join(b"\0" + np.repeat(line, 2).tobytes() for line in np.asarray(image))
    assert distance(dump(png_of(image.size, lines, 16, colour_type, 0)), over_white(image)) == 0


@pytest.mark.parametrize(("channels", "colour_type"), [(3, 2), (1, 0)])
def test_a_16_bit_key_is_matched_in_all_its_bits(dump, channels, colour_type):
    """As the PNG specification has it. Pillow has only 8 bits to compare."""
    key, near = b"\x10\x20" * channels, b"\x10\x21" * channels
    file = png_of((2, 1), b"\0" + key + near, 16, colour_type, 0, chunk(b"tRNS", key))
    assert np.asarray(dump(file)).tolist() == [[[255] * 3, [0x10] * 3]]


def test_black_ink_counts(dump):
    """Pillow's own conversion to CMYK uses none."""
    inks = Image.merge("CMYK", [*noise(24, 16).split(), noise(24, 16, seed=1).getchannel(0)])
    file = save(inks, "JPEG")
    assert distance(dump(file), as_pillow_reads(file)) <= 1


def test_16_bit_grey_is_scaled(dump):
    """Here Pillow clips, and sees nearly all as white."""
    grey = noise(24, 16).convert("L")
    assert distance(dump(unusual_png(grey, bits=16)), grey.convert("RGB")) == 0


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((100, 100), (256, 256)),
        ((336, 336), (320, 320)),
        ((1280, 720), (1280, 704)),
        ((333, 64), (320, 64)),
        ((300, 10), (1408, 64)),
        ((1500, 1001), (128, 64)),
        ((7, 1300), (32, 1248)),
        ((1, 1), (64, 64)),
    ],
)
def test_resizing_is_within_one_level_of_pillows(dump, before, after):
    """The width goes first, as in transformers. Left to itself, Pillow 13 may take the height."""
    image, bicubic = noise(*before), Image.Resampling.BICUBIC
    expected = image.resize((after[0], before[1]), bicubic).resize(after, bicubic)
    error = distance(dump(save(image), *after), expected)
    print(f"the worst sample is off by {error}")
    assert error <= 1
