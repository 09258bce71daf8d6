"""Generated inputs, and inputs from files."""

import numpy as np
import pytest

import lockstep
from faults import honest
from graphs import normal, parse
from lockstep._inputs.gathering import gather, parse_shapes
from lockstep._model.loading import to_model

ENCODER = parse(
    """(int64[batch,length] ids, int64[batch,length] attention_mask) => (float[batch,length] y) {
        flat = Identity (ids)
        rows = Gather (table, flat)
        keep = Cast <to = 1> (attention_mask)
        y = Mul (rows, keep)
    }""",
    table=(7,),
)


def generated(model, **options):
    return gather(to_model(model), **options)


def test_indices_are_valid_and_masks_are_ones():
    (feeds,) = generated(ENCODER).feeds
    assert set(feeds["ids"].flat) == set(range(7))
    assert feeds["attention_mask"].shape == feeds["ids"].shape and feeds["attention_mask"].all()


def test_a_given_size_holds_for_every_input_that_names_it():
    (feeds,) = generated(ENCODER, shapes={"ids": [3, 5]}).feeds
    assert feeds["attention_mask"].shape == (3, 5)


def test_inputs_follow_the_seed():
    first, again, second = (generated(ENCODER, seed=seed).feeds[0]["ids"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, second)


def test_sizes_are_searched_until_the_model_runs():
    model = parse(
        "(float[N,C,H,W] x) => (float[N,2,P,Q] y) { y = Conv <dilations = [50,50]> (x, w) }",
        w=(2, 5, 3, 3),
    )
    assert generated(model).feeds[0]["x"].shape == (1, 5, 128, 128)


def test_inputs_that_give_nan_are_replaced_and_the_report_says_so():
    report = lockstep.check(parse("(float[50] x) => (float[50] y) { y = Log (x) }"), None, honest)
    assert report.inputs[0].generated == "uniform from 0 to 1"
    assert "made the outputs NaN" in str(report) and "--shape x=50" in str(report)


def test_outputs_that_stay_constant_are_pointed_out():
    assert "constant" in generated(parse("(float[5] x) => (float[5] y) { y = Sub (x, x) }")).notes[0]


@pytest.mark.parametrize("sizes", ["1x3x8", "1,3,8", "[1, 3, 8]", "(1, 3, 8)", "1 X 3 X 8", "1 3 8"])
def test_shapes_are_read_as_people_write_them(sizes):
    assert parse_shapes([f"serving/in:0={sizes}"]) == {"serving/in:0": [1, 3, 8]}
    assert parse_shapes([f"a=b={sizes}", "scalar=[]"]) == {"a=b": [1, 3, 8], "scalar": []}


def test_the_only_input_needs_no_name_for_its_shape():
    model = parse("(float[N,M] x) => (float[N,M] y) { y = Neg (x) }")
    assert generated(model, shapes=parse_shapes(["[2, 5]"])).feeds[0]["x"].shape == (2, 5)
    with pytest.raises(lockstep.LockstepError, match=r"needs its input's name.*'attention_mask'"):
        generated(ENCODER, shapes=parse_shapes(["2x5"]))


def test_two_shapes_for_one_input_are_refused():
    with pytest.raises(lockstep.LockstepError, match="second shape"):
        parse_shapes(["x=1x2", "x=2x1"])


@pytest.mark.parametrize("flag", ["x", "", "=1x2", "x=1x-2", "x=1.5", "x=1xx2"])
def test_a_bad_shape_is_refused(flag):
    with pytest.raises(lockstep.LockstepError, match="--shape"):
        parse_shapes([flag])


def test_unnamed_arrays_are_taken_in_order(tmp_path):
    model = parse("(float[3] a) => (float[3] y) { y = Neg (a) }")
    np.save(tmp_path / "a.npy", normal(3))
    np.savez(tmp_path / "a.npz", normal(3))
    for name in ("a.npy", "a.npz"):
        assert np.array_equal(gather(to_model(model), tmp_path / name).feeds[0]["a"], normal(3))
