"""One-node models, and how the operators' property tests judge them."""

import numpy as np
import onnx
import onnxruntime
from hypothesis import HealthCheck, settings
from onnx import helper

import lockstep
from lockstep import runtimes

onnxruntime.set_default_logger_severity(4)
ONNXRUNTIME = runtimes.resolve("onnxruntime", isolate=False, options={"intra_op_num_threads": "1"})
NATIVE = runtimes.resolve("lockstep", isolate=False)


def seeded(examples=60):
    """Settings for a property test that gives the same examples in every run."""
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def random_array(shape, dtype=np.float32, seed=0):
    """Normal floats, or small integers."""
    rng = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return np.asarray(rng.integers(max(np.iinfo(dtype).min, -5), 6, shape), dtype)
    return np.asarray(rng.standard_normal(shape) > 0 if dtype is bool else rng.standard_normal(shape)).astype(dtype)


def node_model(op, inputs, *, opset, outputs=1, domain="", constants=(), **attributes):
    """A model of one node, and its feeds. An input of None is omitted, and those at `constants` are initializers."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    values = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    weights = [onnx.numpy_helper.from_array(values.pop(names[i]), names[i]) for i in constants if names[i]]
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], "node", domain=domain, **attributes)
    infos = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in values.items()
    ]
    graph = helper.make_graph([node], "graph", infos, [onnx.ValueInfoProto(name=name) for name in node.output], weights)
    opsets = [helper.make_opsetid(*entry) for entry in {"": 21, domain: opset}.items()]
    ir_version = max(8, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), values


def assert_agrees(model, feeds, *, allow=()):
    """Our native path and ONNX Runtime are both within the error rules of the oracle.

    `allow` lists the findings that ONNX Runtime may have all the same, such as "unspecified", or "failed" if it lacks
    the kernel. Returns its report.
    """
    ours = lockstep.check(model, feeds, NATIVE)
    assert all(finding.verdict == "unspecified" for finding in ours.findings), str(ours)
    theirs = lockstep.check(model, feeds, ONNXRUNTIME)
    assert all(finding.verdict in allow for finding in theirs.findings), str(theirs)
    return theirs
