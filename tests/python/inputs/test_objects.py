"""Inputs that a caller holds in Python."""

import io
import itertools

import numpy as np
import onnxruntime
import pandas
import pytest

import lockstep
from graphs import parse
from input_files import lists, read, read_text

PAIR = "float[N] a, int64[N] b"
A, B = np.array([[1.5], [2.5]]), np.array([[3], [4]], np.int32)


class Dataset:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return A[index], B[index]


def refilling():
    feeds = {"a": np.zeros(1), "b": np.zeros(1)}
    for a, b in zip(A, B, strict=True):
        feeds["a"][:], feeds["b"][:] = a, b
        yield feeds


@pytest.mark.parametrize(
    "source",
    [
        refilling,
        Dataset,
        lambda: zip(A, B, strict=True),
        lambda: list(zip(A, B, strict=True)),
        lambda: pandas.read_csv(io.StringIO("b,a\n3,1.5\n4,2.5\n"), chunksize=1),
        lambda: [{"a": pandas.Series(A[i]), "b": onnxruntime.OrtValue.ortvalue_from_numpy(B[i])} for i in (0, 1)],
    ],
)
def test_any_iterable_of_feeds(source):
    data = read(PAIR, source())
    assert lists(data) == [{"a": [1.5], "b": [3]}, {"a": [2.5], "b": [4]}]
    assert [info.type for info in sorted(data.infos, key=lambda info: info.name)] == ["float32[1]", "int64[1]"]


@pytest.mark.parametrize(
    ("source", "message"),
    [(iter([]), "no data set"), (itertools.repeat(None), "itertools.islice"), (iter([[A[0], [0.5]]] * 2), "set 0: ")],
)
def test_iterables_that_are_refused(source, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        read(PAIR, source)


def test_a_failure_is_saved_with_what_a_generator_gave():
    model = parse("(float[1] x) => (y) { y = Neg (x) }")
    with pytest.raises(lockstep.testing.CheckFailure) as raised:
        lockstep.testing.assert_model(model, iter([{"x": [2]}]), runtime=lambda model, feeds, optimize: [feeds["x"]])
    (folder, *_) = raised.value.save_artifacts("saved")
    assert lockstep.cases.load_test_case(folder)[1]["x"].tolist() == [2]


@pytest.mark.parametrize(
    ("declared", "given", "right"),
    [
        ("N,3", [3], (1, 3)),
        ("N,T", [3], (1, 3)),
        ("N,1", [3], (3, 1)),
        ("1,1,2,3", [2, 3], (1, 1, 2, 3)),
        ("1", [], (1,)),
    ],
)
def test_axes_of_size_one_may_be_missing(declared, given, right):
    np.save("x.npy", np.ones(given))
    for source in ("x.npy", {"x": np.ones(given)}, np.ones(given), np.ones(given).tolist()):
        assert read(f"float[{declared}] x", source).feeds[0]["x"].shape == right


@pytest.mark.parametrize(("declared", "given"), [("N,3,2,2", [2, 2, 3]), ("N,T,3", [3]), ("2,3", [6])])
def test_no_other_shape_is_changed(declared, given):
    with pytest.raises(lockstep.LockstepError, match="but the model expects"):
        read(f"float[{declared}] x", np.ones(given))


def test_a_data_frame_is_read_as_its_file_is():
    declared, text = "string[N,1] city, float[N,1] fare", 'city,fare\nParis,"1,211.5"\n,2\n'
    frame = pandas.read_csv(io.StringIO(text))
    data = read(declared, frame)
    assert (
        lists(data)
        == lists(read_text(declared, "x.csv", text))
        == [{"city": [["Paris"], [""]], "fare": [[1211.5], [2]]}]
    )
    assert data.notes == ["The input 'city' has 1 missing value, read as empty text."]
    assert lists(read("string[N,1] city", {"city": frame.city})) == [{"city": [["Paris"], [""]]}]
