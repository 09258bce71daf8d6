"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With how many of alpha and beta each takes.
ACTIVATIONS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "LeakyRelu": 1, "Elu": 1, "HardSigmoid": 2}
ACTIVATIONS |= {"ScaledTanh": 2, "Affine": 2}


@st.composite
def problems(draw, op):
    steps, batch, features = (draw(st.integers(1, 5)) for _ in range(3))
    hidden = draw(st.sampled_from([1, 3, 8, 19]))
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    directions, width = 1 + (direction == "bidirectional"), GATES[op] * hidden
    state = [directions, batch, hidden]
    shapes = [[steps, batch, features], [directions, width, features], [directions, width, hidden]]
    shapes += [[directions, 2 * width], [batch], state, state, [directions, 3 * hidden]][: 5 if op == "LSTM" else 3]
    inputs = [random_array(shape, seed=seed) / 3 for seed, shape in enumerate(shapes)]
    inputs[4] = np.array([draw(st.integers(1, steps)) for _ in range(batch)], np.int32)
    inputs[3:] = [value if draw(st.booleans()) else None for value in inputs[3:]]
    attributes = {"hidden_size": hidden, "direction": direction, "clip": draw(st.sampled_from([None, 0.5]))}
    if op != "RNN":
        attributes["linear_before_reset" if op == "GRU" else "input_forget"] = draw(st.integers(0, 1))
    return inputs, attributes


def model_of(op, inputs, **attributes):
    return node_model(op, inputs, opset=14, outputs=3 if op == "LSTM" else 2, constants=(1, 2), **attributes)


@pytest.mark.parametrize("op", GATES)
@seeded(40)
@given(data=st.data())
def test_shapes_and_options(op, data):
    inputs, attributes = data.draw(problems(op))
    assert_agrees(*model_of(op, inputs, **attributes))


@pytest.mark.parametrize("op", GATES)
@seeded(25)
@given(data=st.data())
def test_activations(op, data):
    inputs, attributes = data.draw(problems(op))
    names = [data.draw(st.sampled_from(list(ACTIVATIONS))) for _ in range(FUNCTIONS[op] * len(inputs[1]))]
    for attribute, least in [("activation_alpha", 1), ("activation_beta", 2)]:
        # ONNX Runtime's RNN wants a value for every activation, and its other two only for those that take one.
        attributes[attribute] = [0.4 * least for name in names if op == "RNN" or ACTIVATIONS[name] >= least] or None
    assert_agrees(*model_of(op, inputs, activations=names, **attributes))


@pytest.mark.parametrize("op", GATES)
@seeded(10)
@given(data=st.data())
def test_batch_first_is_the_same_transposed(op, data):
    """ONNX Runtime refuses layout=1."""
    inputs, attributes = data.draw(problems(op))
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x for i, x in enumerate(inputs)]
    (model, feeds), (other, other_feeds) = (
        model_of(op, inputs, **attributes),
        model_of(op, swapped, layout=1, **attributes),
    )
    y, *states = lockstep.Evaluator(model).run(None, feeds)
    other_y, *other_states = lockstep.Evaluator(other).run(None, other_feeds)
    np.testing.assert_array_equal(other_y, y.transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(other_states, [state.swapaxes(0, 1) for state in states])
