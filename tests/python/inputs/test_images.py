"""Images take the input's size, layout and type."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import lockstep
from graphs import parse
from input_files import read, save_image, taking
from lockstep._cli.main import main


def fed(*arguments, **options):
    (feeds,) = read(*arguments, **options).feeds
    return feeds["x"]


def chw(pixels):
    return np.asarray(pixels).transpose(2, 0, 1)[None]


def gray(pixels):
    return np.asarray(Image.fromarray(pixels).convert("L"))


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[N,3,6,6]", lambda p: np.float32(chw(p) / 255)),
        ("float[N,C,H,W]", lambda p: np.float32(chw(p) / 255)),
        ("float16[1,6,6,3]", lambda p: np.float16(p[None] / 255)),
        ("uint8[N,H,W,3]", lambda p: p[None]),
        ("int8[3,6,6]", lambda p: np.int8(chw(p)[0].astype(int) - 128)),
        ("uint8[1,1,6,6]", lambda p: gray(p)[None, None]),
        ("uint8[N,6,6]", lambda p: gray(p)[None]),
        ("uint8[H,W]", gray),
        ("uint8[6,6,4]", lambda p: np.dstack([p, np.full((6, 6), 255, np.uint8)])),
        ("uint8[N]", lambda p: np.fromfile("a.PNG", np.uint8)),
    ],
)
def test_layouts_and_types(declared, expected):
    right = expected(save_image("a.PNG", 6, 6))
    np.testing.assert_array_equal(fed(f"{declared} x", "a.PNG"), right, strict=True)


def test_a_row_is_a_square_unless_it_is_short():
    pixels = save_image("a.png", 28, 28)
    np.testing.assert_array_equal(fed("uint8[N,784] x", "a.png"), gray(pixels).reshape(1, 784))
    for declared in ("float[N,16] x", "int64[B,T] x"):
        with pytest.raises(lockstep.LockstepError, match=r"a\.png: an image needs an input of"):
            read(declared, "a.png")


def test_open_channels_follow_the_first_convolution():
    pixels = save_image("a.png", 5, 7)
    model = parse("(float[N,H,W,C] x) => (y) { t = Transpose <perm = [0,3,1,2]> (x) y = Conv (t, w) }", w=(2, 1, 1, 1))
    np.testing.assert_allclose(fed(model, "a.png"), gray(pixels)[None, :, :, None] / 255)


def test_open_sizes_are_pinned_or_made_to_run():
    save_image("a.png", 45, 70)
    assert fed("float[N,3,H,W] x", "a.png", shapes={"x": [1, 3, 8, 9]}).shape == (1, 3, 8, 9)
    text = """(float[N,3,H,W] x) => (y) { small = MaxPool <kernel_shape = [8,8], strides = [8,8]> (x)
        large = Resize (small, "", scales)  y = Add (x, large) }"""
    assert fed(parse(text, scales=np.float32([1, 1, 8, 8])), "a.png").shape == (1, 3, 32, 64)


def test_what_a_file_holds_beside_its_pixels():
    pixels = save_image("plain.png", 4, 6)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save("turned.png", exif=exif)
    Image.fromarray(np.dstack([pixels, pixels[..., 0]])).save("alpha.png")
    palette = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    palette.putpalette(pixels.tobytes())
    palette.save("palette.png", transparency=bytes(range(24)))
    for name in ("turned.png", "alpha.png", "palette.png"):
        np.testing.assert_array_equal(fed("uint8[H,W,3] x", name), pixels)
    deep = np.arange(24, dtype=np.uint16).reshape(4, 6) * 2801
    Image.fromarray(deep).save("deep.png")
    np.testing.assert_allclose(fed("float[1,3,4,6] x", "deep.png")[0], [deep / 65535] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mean": [0.1, 0.2, 0.3], "std": 0.5}, lambda p: (p / 255 - [0.1, 0.2, 0.3]) / 0.5),
        ({"mean": [104, 117, 123], "bgr": True}, lambda p: p[..., ::-1] - np.array([104, 117, 123])),
        ({"scale": 1 / 127.5, "mean": 1}, lambda p: p / 127.5 - 1),
    ],
)
def test_options_normalise(options, expected):
    pixels = save_image("a.png", 6, 8)
    np.testing.assert_allclose(fed("float[1,3,6,8] x", "a.png", **options), chw(expected(pixels)), atol=1e-6)


@pytest.mark.parametrize(
    ("config", "resized", "box"),
    [
        ({"size": 8}, (8, 8), (0, 0, 8, 8)),
        ({"size": {"height": 6, "width": 9}}, (9, 6), (0, 0, 9, 6)),
        ({"size": {"shortest_edge": 10}, "crop_size": 8, "do_center_crop": True}, (15, 10), (3, 1, 11, 9)),
        ({"size": 7, "crop_pct": 0.875}, (12, 8), (2, 0, 9, 7)),
        ({"size": {"shortest_edge": 10, "longest_edge": 12}}, (12, 8), (0, 0, 12, 8)),
    ],
)
def test_a_configuration_resizes_and_normalises(config, resized, box):
    pixels = save_image("a.png", 20, 30)
    config = {"resample": 3, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.2, 0.2], **config}
    Path("preprocessor_config.json").write_text(json.dumps(config))
    right = np.asarray(Image.fromarray(pixels).resize(resized, 3).crop(box)) / 255
    data = read("float[N,C,H,W] x", "a.png")
    np.testing.assert_allclose(data.feeds[0]["x"], chw((right - [0.4, 0.5, 0.6]) / 0.2), atol=1e-6)
    assert "(pixel / 255 - [0.4, 0.5, 0.6]) / 0.2, by preprocessor_config.json" in data.notes[0]
    np.testing.assert_allclose(fed("float[N,C,H,W] x", "a.png", mean=0, std=1), chw(right), atol=1e-6)


def test_a_folder(capsys):
    Path("photos/dogs").mkdir(parents=True)
    pixels = [save_image(f"photos/{name}.png", 5, 6, seed) for seed, name in enumerate(["a", "dogs/b", "x"])]
    Path("photos/._a.png").write_text("left by macOS")
    Path("photos/labels.csv").write_text("a,cat")
    onnx.save(taking("uint8[N,5,6,3] x"), "model.onnx")
    assert main(["run", "model.onnx", "--inputs", "photos", "-o", "y.npz"]) == 0
    assert "Passed over photos/labels.csv." in capsys.readouterr().out
    np.testing.assert_array_equal(np.load("y.npz")["x_out"], pixels)
    pairs = [feeds["x"] for feeds in read("uint8[2,5,6,3] x", "x=photos").feeds]
    np.testing.assert_array_equal(np.concatenate(pairs), [*pixels, pixels[0]])


def test_other_inputs_beside_an_image():
    pixels = save_image("a.png", 5, 6)
    declared = "float[N,2] k, uint8[N,3,H,W] x, int64[N,H,W] pixel_mask"
    for image in ("a.png", Image.fromarray(pixels)):
        (feeds,) = read(declared, {"x": image, "k": [[1, 2]]}).feeds
        assert (feeds["x"] == chw(pixels)).all() and feeds["k"].tolist() == [[1, 2]]
        np.testing.assert_array_equal(feeds["pixel_mask"], np.ones((1, 5, 6), np.int64), strict=True)
    assert [info.name for info in read(declared, "a.png").infos if info.generated] == ["k"]


@pytest.mark.parametrize(
    "command",
    [
        ["check", "--runtime", "lockstep"],
        ["diff", "m.onnx"],
        ["precision"],
        ["bench", "--runtime", "lockstep", "--time", "0.01s"],
    ],
)
def test_the_commands_say_what_was_done(command, capsys):
    save_image("a.jpg", 9, 9)
    onnx.save(parse("(float[1,3,4,4] x) => (y) { y = Relu (x) }"), "m.onnx")
    assert (
        main([command[0], "m.onnx", *command[1:], "--inputs", "a.jpg", "--scale", "1/128", "--mean", "[1, 1, 1]"]) == 0
    )
    assert "9x9 resized to 4x4, RGB, NCHW, float32 values of pixel / 128 - 1." in capsys.readouterr().out


def test_a_model_that_is_not_onnx():
    save_image("a.png", 9, 9)
    lockstep.convert(parse("(float[1,3,6,8] x) => (y) { y = Relu (x) }"), "net", to="caffe2", check=False)
    assert lockstep.check("net", "a.png", "lockstep", shapes={"x": [1, 3, 6, 8]}).inputs[0].shape == [1, 3, 6, 8]


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda data: data[:-40], {}, "a.png: the image is truncated or damaged"),
        (lambda data: data[:60] + b"\0\0" + data[62:], {}, "a.png: the image is truncated or damaged"),
        (lambda data: b"<html>", {}, "a.png: it is damaged, or not an image in one of PNG, JPEG"),
        (bytes, {"mean": [1, 2]}, "the mean has 2 values, but 'x' has 3 channels"),
        (bytes, {"std": 0}, "std must be above 0"),
        (bytes, {"sample_rate": 8000}, "--sample-rate is for sound, but the inputs hold none"),
    ],
)
def test_what_is_refused(damage, options, message):
    save_image("a.png", 8, 8)
    Path("a.png").write_bytes(damage(Path("a.png").read_bytes()))
    with pytest.raises(lockstep.LockstepError, match=re.escape(message)):
        read("float[1,3,8,8] x", "a.png", **options)


@pytest.mark.parametrize("text", ["{", "[]", '{"size": -1}', '{"size": 8, "resample": "x"}', '{"image_std": [0]}'])
def test_a_bad_configuration_is_named(text):
    save_image("a.png", 8, 8)
    Path("preprocessor_config.json").write_text(text)
    with pytest.raises(lockstep.LockstepError, match=r"preprocessor_config\.json: "):
        read("float[1,3,8,8] x", "a.png")


def test_a_missing_library_names_its_extra(monkeypatch):
    save_image("a.png", 8, 8)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(lockstep.LockstepError, match=re.escape("pip install 'onnx-lockstep[images]'")):
        read("float[1,3,8,8] x", "a.png")
