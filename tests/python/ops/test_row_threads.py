"""The reductions, norms, RNNs and attention give the same bits at any thread count."""

import numpy as np
import pytest

import lockstep
from helpers import node_model, random_array

# Each is large enough to be shared among threads, and no size is a multiple of a vector's.
CASES = [
    ("ReduceSum", [[301, 1001]], {}),
    ("ReduceLogSumExp", [[30001, 3], np.array([1])], {}),
    ("ReduceMean", [[3, 101, 701], np.array([1])], {}),
    ("Softmax", [[30001, 3]], {}),
    ("LogSoftmax", [[3, 21, 1001]], {"axis": 1}),
    ("LayerNormalization", [[501, 99], [99], [99]], {}),
    ("Einsum", [[7, 51, 33], [7, 61, 33]], {"equation": "bik,bjk->bij"}),
    ("LSTM", [[9, 5, 33], [2, 260, 33], [2, 260, 65]], {"direction": "bidirectional"}),
    ("Attention", [[1, 3, 201, 17]] * 3, {"is_causal": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_threads_change_no_bit(op, inputs, attributes):
    arrays = [random_array(x, seed=i) if isinstance(x, list) else x for i, x in enumerate(inputs)]
    model, feeds = node_model(op, arrays, opset=23, **attributes)
    alone, *shared = (lockstep.Evaluator(model, threads=threads).run(None, feeds)[0] for threads in (1, 2, 3))
    assert [y.tobytes() for y in shared] == [alone.tobytes()] * 2
