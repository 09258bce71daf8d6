"""The signal operators against numpy, and their rules against honest and faulty runtimes."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, seeded
from ml_models import in_both_precisions


def as_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


@seeded(40)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(1, 80), st.booleans(), st.booleans(), st.data())
def test_dft_is_numpys(shape, length, inverse, onesided, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    random = np.random.default_rng(length)
    z = random.normal(size=shape)
    if inverse or not onesided:
        z = z + 1j * random.normal(size=shape)
    model, feeds = node_model("DFT", [as_parts(z), length, axis], opset=20, inverse=inverse, onesided=onesided)
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    for (y,) in in_both_precisions(model, feeds):
        np.testing.assert_allclose(y, as_parts(transform(z, length, axis)), atol=1e-13)


def signals(length):
    noise = np.random.default_rng(length).normal(size=length)
    tone = np.sin(2 * np.pi * 5 * np.arange(length) / length)
    return np.stack([noise, tone, noise + 100, np.eye(1, length, 3)[0]]).astype(np.float32)[..., None]


@pytest.mark.parametrize("length", [16, 97, 400, 512, 4096])
def test_the_dft_rule(length):
    model, feeds = node_model("DFT", [signals(length)], opset=20)

    def single_precision_fft(scale):
        return lambda part, given, optimize: [as_parts(scipy.fft.fft(given["x0"][..., 0])) * np.float32(scale)]

    assert not lockstep.check(model, feeds, runtime=single_precision_fft(1)).findings
    assert lockstep.check(model, feeds, runtime=single_precision_fft(1.001)).verdict == "wrong"
    assert_agrees(model, feeds, allow=["imprecise"])


@pytest.mark.parametrize(("length", "step"), [(64, 16), (100, 33), (1, 1)])
def test_stft(length, step):
    window = np.random.default_rng(0).random(length).astype(np.float32)
    model, feeds = node_model("STFT", [signals(300), step, window], opset=17)
    frames = np.lib.stride_tricks.sliding_window_view(feeds["x0"][..., 0].astype(np.float64), length, 1)[:, ::step]
    for (y,) in in_both_precisions(model, feeds):
        np.testing.assert_allclose(y, as_parts(np.fft.rfft(frames * window)), rtol=2e-7, atol=1e-10)
    assert_agrees(model, feeds, allow=["imprecise"])


@seeded(40)
@given(
    st.sampled_from(["Hann", "Hamming", "Blackman"]), st.integers(2, 3000), st.booleans(), st.sampled_from([1, 6, 11])
)
def test_windows_against_onnxruntime(kind, size, periodic, datatype):
    assert_agrees(*node_model(f"{kind}Window", [size], opset=17, periodic=periodic, output_datatype=datatype))


@seeded(40)
@given(st.integers(1, 80), st.sampled_from([16, 400, 511, 1024]), st.integers(0, 300), st.integers(1000, 7900))
def test_mel_weights_against_onnxruntime(bands, length, low, high):
    assert_agrees(*node_model("MelWeightMatrix", [bands, length, 16000, np.float32(low), np.float32(high)], opset=17))
