"""A value is kept, rounded or refused in the same way, whatever form it comes in."""

import json
import math
import re

import ml_dtypes
import numpy as np
import pytest

import lockstep
from input_files import read, read_text, taking


def from_npy(declaration, value):
    np.save("x.npy", np.array([value, value]))
    return read(declaration, "x.npy").feeds[0]["x"]


def from_json(declaration, value):
    return read_text(declaration, "x.json", json.dumps([value, value])).feeds[0]["x"]


def from_csv(declaration, value):
    return read_text(declaration, "x.csv", f"x\n{value}\n{value}\n").feeds[0]["x"]


def from_list(declaration, value):
    return read(declaration, {"x": [value, value]}).feeds[0]["x"]


def from_array(declaration, value):
    return read(declaration, {"x": np.array([value, value])}).feeds[0]["x"]


def from_evaluator(declaration, value):
    return lockstep.Evaluator(taking(declaration)).run(None, {"x": [value, value]})[0]


pytestmark = pytest.mark.filterwarnings("error")
every_form = pytest.mark.parametrize("form", [from_npy, from_json, from_csv, from_list, from_array, from_evaluator])


@every_form
@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("float", 0.1, np.float32(0.1)),
        ("float", 16777217, np.float32(16777216)),
        ("float", 3.4028235e38, np.finfo(np.float32).max),
        ("float", 1e-60, np.float32(0)),
        ("float", -math.inf, np.float32(-math.inf)),
        ("float", math.nan, np.float32(math.nan)),
        ("float", True, np.float32(1)),
        ("complex64", 0.5, np.complex64(0.5)),
        ("double", 0.1, np.float64(0.1)),
        ("float16", 65519, np.float16(65504)),
        ("bfloat16", 1.001, ml_dtypes.bfloat16(1)),
        ("int8", -128.0, np.int8(-128)),
        ("int4", -8, ml_dtypes.int4(-8)),
        ("int64", 2**53 + 1, np.int64(2**53 + 1)),
        ("int64", -(2**63), np.int64(-(2**63))),
        ("uint64", 2**64 - 1, np.uint64(2**64 - 1)),
        ("bool", 1, np.True_),
        ("bool", False, np.False_),
    ],
)
def test_what_fits_is_kept(form, declared, value, expected):
    array = form(f"{declared}[N] x", value)
    assert array.dtype == expected.dtype and array.tobytes() == np.array([expected, expected]).tobytes()


@every_form
@pytest.mark.parametrize(
    ("declared", "value", "reason"),
    [
        ("int8", 1.5, "not a whole number"),
        ("int8", 300, "-128 to 127"),
        ("uint8", -1, "0 to 255"),
        ("int4", 8, "-8 to 7"),
        ("int32", math.nan, "not a whole number"),
        ("int64", 2**63, "does not fit int64"),
        ("int64", 1.2e17, "kept every digit"),
        ("bool", 2, "does not fit bool"),
        ("float", 1e40, "does not fit float32"),
        ("float16", 70000, "does not fit float16"),
        ("float8e4m3fn", 500.0, "does not fit"),
        ("float8e4m3fn", math.inf, "does not fit"),
        ("float4e2m1", 8.0, "does not fit"),
        ("double", 2**53 + 1, "last digits"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_place(form, declared, value, reason):
    with pytest.raises(lockstep.LockstepError, match=reason) as raised:
        form(f"{declared}[N] x", value)
    place = "x.csv: line 2, column 1 ('x'): " if form is from_csv else "the input 'x': at [0], "
    assert re.search(f"{re.escape(place)}'?{re.escape(str(value))}", str(raised.value))


@pytest.mark.parametrize(("name", "text"), [("x.json", "[1e400]"), ("x.csv", "1e400"), ("x.csv", "9" * 399)])
def test_a_number_beyond_float64_is_not_infinity(name, text):
    with pytest.raises(lockstep.LockstepError, match="does not fit float64"):
        read_text("double[N] x", name, text)


def test_float32_data_may_have_lost_digits_sooner():
    np.save("x.npy", np.float32([2**24]))
    with pytest.raises(lockstep.LockstepError, match="kept every digit"):
        read("int64[N] x", "x.npy")


def test_narrow_floats_are_read_as_numpy_saves_them_but_not_as_bits():
    values = np.array([1.5, -2], ml_dtypes.bfloat16)
    np.save("x.npy", values)
    assert np.array_equal(read("bfloat16[N] x", "x.npy").feeds[0]["x"], values)
    np.save("x.npy", values.view(np.uint16))
    with pytest.raises(lockstep.LockstepError, match="the bits of bfloat16"):
        read("bfloat16[N] x", "x.npy")
