"""Sound files."""

import re
from pathlib import Path

import numpy as np
import pytest

import lockstep
from graphs import parse
from input_files import lists, read, save_sound

STEREO = np.array([[2, 6], [-8, 0], [16, 16], [0, 4], [10, -10]] * 2) * 1024
MONO = [0.125, -0.125, 0.5, 0.0625, 0] * 2


@pytest.mark.parametrize(
    ("declared", "right"),
    [
        ("float[T]", [MONO]),
        ("float[N,T]", [[MONO]]),
        ("float[N,1,T]", [[[MONO]]]),
        ("float[N,8]", [[MONO[:8], MONO[8:] + [0] * 6]]),
        ("float[1,8]", [[MONO[:8]], [MONO[8:] + [0] * 6]]),
        ("int16[1,2,T]", [[STEREO.T.tolist()]]),
        ("int16[N,10,2]", [[STEREO.tolist()]]),
    ],
)
def test_samples_take_the_declared_shape(declared, right):
    save_sound("a.wav", STEREO, 8000)
    assert lists(read(f"{declared} x", "a.wav")) == [{"x": value} for value in right]


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate) / 2


@pytest.mark.parametrize("source", ["option", "configuration"])
def test_resampling_keeps_a_tone(source):
    save_sound("a.wav", np.rint(tone(44100) * 2**15), 44100)
    if source == "configuration":
        Path("preprocessor_config.json").write_text('{"sampling_rate": 16000}')
    (feeds,) = read("float[T] x, int64 sr", "a.wav", sample_rate=16000 if source == "option" else None).feeds
    assert feeds["sr"] == 16000
    np.testing.assert_allclose(feeds["x"][100:-100], tone(16000)[100:-100], atol=1e-4)


def test_a_streaming_model_gets_windows_its_rate_and_a_state():
    text = "(float[N,T] x, float[2,M,4] state, int64 sr) => (y, is) { y = MatMul (x, w)  is = Equal (sr, rate) }"
    save_sound("a.wav", np.ones(300), 8000)
    (feeds,) = read(parse(text, w=(256, 1), rate=np.int64(16000)), "a.wav").feeds
    assert feeds["x"].shape == (3, 256) and feeds["sr"] == 16000
    np.testing.assert_array_equal(feeds["state"], np.zeros((2, 3, 4), np.float32), strict=True)


@pytest.mark.parametrize(
    ("declared", "damage", "message"),
    [
        ("float[N,T]", lambda data: data[:-50], "it is truncated: it has 194 bytes, but its header states 244"),
        ("float[N,T]", lambda data: b"not a sound", "it is damaged, or not WAV"),
        ("float[N,80,T]", bytes, "a sound needs an input of samples"),
        ("float[N,T,80]", bytes, "a sound needs an input of samples"),
    ],
)
def test_what_is_refused(declared, damage, message):
    save_sound("a.wav", np.ones(100), 8000)
    Path("a.wav").write_bytes(damage(Path("a.wav").read_bytes()))
    with pytest.raises(lockstep.LockstepError, match=re.escape(f"a.wav: {message}")):
        read(f"{declared} x", "a.wav")
