"""Decoding and resizing, against Pillow."""

import io
import subprocess

import numpy as np
import pytest
from media.pictures import WRITERS, noise, save, unusual_png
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


def as_transformers_reads(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


@pytest.mark.parametrize("name", WRITERS)
def test_decoding_is_pillows(dump, name):
    file = WRITERS[name](noise(53, 37))
    assert distance(dump(file), as_transformers_reads(file)) == 0


def test_black_ink_counts(dump):
    """Pillow's own conversion to CMYK uses none."""
    inks = Image.merge("CMYK", [*noise(24, 16).split(), noise(24, 16, seed=1).getchannel(0)])
    file = save(inks, "JPEG")
    assert distance(dump(file), as_transformers_reads(file)) <= 1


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
