"""`lockstep.compat.paddle2onnx` keeps the rules of the harness that it stands in for."""

import numpy as np
import pytest

pytest.importorskip("paddle2onnx", reason="needs the paddle extra")

import paddle

from lockstep import LockstepError
from lockstep._model.paddle.saving import SUFFIXES, format_in_use, saving_as
from lockstep.compat.paddle2onnx import (
    APIOnnx,
    _test_only_pir,
    _test_with_pir,
    compare,
    compare_data,
    compare_shape,
    dtype_map,
    randtool,
)


def floats(*shape):
    return paddle.to_tensor(randtool("float", -1, 1, shape).astype("float32"))


def run(*args, inputs=None, **kwargs):
    test = APIOnnx(*args, **kwargs)
    test.set_input_data("input_data", *(inputs or [floats(3, 4)]))
    test.run()
    return test


class Net(paddle.nn.Layer):
    def forward(self, pair, scale):
        return (pair[0] + pair[1]) * scale, pair[0].sum()


@_test_with_pir
def test_an_instance_with_a_list_and_a_scalar():
    inputs = [[floats(2, 3), floats(2, 3)], paddle.to_tensor(2.0)]
    test = run(Net(), "net", [13, 15], input_spec_shape=[[-1, 3], [None, 3], []], inputs=inputs)
    assert [output.size for output in test.res_fict["15"]] == [6, 1]


@_test_only_pir
def test_a_function_and_a_class_take_their_keywords():
    assert run(paddle.sum, "sum", [13], axis=1).res_fict["13"][0].shape == (3,)
    assert run(paddle.nn.Linear, "linear", [9], in_features=4, out_features=2).res_fict["9"][0].shape == (3, 2)


def test_the_decorators_switch_the_format_and_back():
    seen = []
    _test_with_pir(lambda: seen.append(format_in_use()))()
    _test_only_pir(lambda: seen.append(format_in_use()))()
    assert (seen, format_in_use()) == (["pdmodel", "pir", "pir"], "pir")


def test_a_missing_operator_only_warns():
    with pytest.warns(UserWarning, match="has no conv2d"):
        run(paddle.tanh, "tanh", [13], ops="conv2d")


def test_a_failure_carries_the_verdict():
    def shifted(x):
        return x * 2 + (0 if paddle.in_dynamic_mode() else x * 0.01)

    with pytest.raises(AssertionError, match=r"(?s)shifted at opset 13: output 0 is beyond.*WRONG.*the exporter"):
        run(shifted, "shifted", [13])
    run(shifted, "shifted", [13], delta=0.02)


def test_a_tolerance_that_rounding_breaks_is_called_so():
    with pytest.raises(AssertionError, match="the test asks for too much"):
        run(paddle.tanh, "tanh", [13], delta=0, rtol=0, inputs=[floats(1000)])


def test_a_refused_export_carries_the_verdict():
    with pytest.raises(AssertionError, match=r"(?s)paddle2onnx failed.*FAILED"):
        run(paddle.round, "round", [9])


def test_compare_squeezes_shapes_but_minds_types():
    ones = np.ones((2, 1), np.float32)
    compare([ones], paddle.ones([1, 2]))
    compare(ones * np.nan, ones * np.nan)
    for other, message in [(ones[:1], "shape"), (ones.astype(np.float64), "type"), (ones * 2, "beyond")]:
        with pytest.raises(AssertionError, match=message):
            compare([ones, ones], [ones, other])


def test_the_data_is_seeded_by_each_test():
    APIOnnx(paddle.abs, "abs", [13])
    np.testing.assert_array_equal(randtool("float", 0, 1, [3]), np.random.RandomState(33).random(3))
    assert set(randtool("int", 2, 4, [50])) == {2, 3}
    assert randtool("bool", 0, 2, [2]).dtype == bool
    assert dtype_map[paddle.float32] is np.float32


def test_data_and_shapes_are_compared_apart(caplog):
    ones = np.ones((2, 1), np.float32)
    assert compare_data(ones, np.float64(1.05), 0.1, 0) is True
    assert compare_data(np.int32([100]), np.int64([101]), 0, 0.02)
    assert compare_data(np.array([True]), np.array([False]), 1e-5, 1e-5) is False
    assert "beyond delta" in caplog.text
    assert (compare_shape(ones, paddle.ones([2, 1])), compare_shape(ones, ones.ravel())) == (True, False)


def test_the_input_spec_follows_the_data_and_then_the_stated_shapes():
    test = APIOnnx(paddle.tanh, "tanh", [13], input_spec_shape=[[None, 4]])
    test.set_input_data("input_data", x := floats(3, 4))
    np.testing.assert_array_equal(test.input_feed["0"], x.numpy())
    assert [(spec.name, tuple(spec.shape)) for spec in test.input_spec] == [("0", (3, 4))]
    test.set_input_spec()
    assert [(tuple(spec.shape), spec.dtype) for spec in test.input_spec] == [((-1, 4), test.input_dtype[0])]


@_test_with_pir
def test_check_ops_asserts():
    test = APIOnnx(paddle.tanh, "tanh", [13], ops="tanh")
    test.set_input_data("input_data", floats(3, 4))
    test.check_ops(13)
    test.ops = ["conv2d"]
    with pytest.raises(AssertionError, match=r"has no conv2d, only .*tanh"):
        test.check_ops(13)


@pytest.mark.parametrize("program_format", ["pir", "pdmodel"])
def test_a_saved_program_is_searched_and_clipped(program_format, tmp_path):
    test = APIOnnx(layer := paddle.nn.Conv2D(2, 2, 1), "conv", [13])
    test.set_input_data("input_data", floats(1, 2, 3, 3))
    with saving_as(program_format):
        paddle.jit.save(layer, str(tmp_path / "model"), test.input_spec, clip_extra=False)
    program, clipped = (tmp_path / f"{name}{SUFFIXES[program_format]}" for name in ("model", "clipped"))
    test.clip_extra_program_only(program, clipped)
    assert (clipped.stat().st_size < program.stat().st_size) == (program_format == "pdmodel")
    assert (test.dev_check_ops("conv2d", clipped), test.dev_check_ops("tanh", clipped)) == (True, False)
    assert (paddle.in_dynamic_mode(), format_in_use()) == (True, "pir")
    with pytest.raises(LockstepError, match="is no Paddle program"):
        test.clip_extra_program_only(tmp_path / "model.pdiparams", tmp_path / "nothing")
