"""ImageDecoder, with Pillow behind it."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

import lockstep
from helpers import node_model

PIXELS = np.random.default_rng(0).integers(1, 255, size=(9, 12, 3), dtype=np.uint8)


def encode(kind, pixels=PIXELS, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **options)
    return stream.getvalue()


def case(encoded, **attributes):
    return node_model("ImageDecoder", [np.frombuffer(encoded, np.uint8)], opset=20, **attributes)


def decode(encoded, **attributes):
    model, feeds = case(encoded, **attributes)
    return lockstep.Evaluator(model).run(None, feeds)[0]


@pytest.mark.parametrize("kind", ["BMP", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM"])
def test_lossless_formats(kind):
    encoded = encode(kind, lossless=True)
    np.testing.assert_array_equal(decode(encoded), PIXELS)
    np.testing.assert_array_equal(decode(encoded, pixel_format="BGR"), PIXELS[..., ::-1])


def test_deep_samples_are_scaled():
    deep = PIXELS[..., 0].astype(np.uint16) * 257
    np.testing.assert_array_equal(decode(encode("PNG", deep), pixel_format="Grayscale"), PIXELS[..., :1])


@pytest.mark.parametrize(
    "encoded", [b"", b"text", encode("PNG")[:90], encode("GIF")], ids=["empty", "text", "cut", "GIF"]
)
def test_what_cannot_be_decoded_gives_an_empty_image(encoded):
    assert decode(encoded).shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("kind", "options", "verdict"),
    [
        ("JPEG", {}, "ok"),
        ("WEBP", {}, "ok"),
        ("JPEG2000", {"irreversible": True}, "ok"),
        ("JPEG2000", {}, "wrong"),
        ("WEBP", {"lossless": True}, "wrong"),
        ("PNG", {}, "wrong"),
    ],
)
def test_only_lossy_formats_may_be_off_by_one(kind, options, verdict):
    encoded = encode(kind, **options)
    report = lockstep.check(*case(encoded), runtime=lambda model, feeds, optimize: [decode(encoded) ^ 1])
    assert report.verdict == verdict


def test_without_pillow(monkeypatch):
    encoded = encode("PNG")
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(lockstep.UnsupportedError, match=r"ImageDecoder.*needs Pillow"):
        decode(encoded)
