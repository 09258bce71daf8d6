"""The models are valid, and depend on the seed and the index alone."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import lockstep
from lockstep.fuzzing import elements, oracle
from lockstep.fuzzing.choices import Choices
from lockstep.fuzzing.generating import generate
from lockstep.fuzzing.mutating import MUTATIONS
from lockstep.fuzzing.originals import Original
from lockstep.fuzzing.registry import recipes

OWN = """
<ir_version: 8, opset_import: ["" : 17]>
own (float[n,2,4,4] x, float[1,2,1,1] skip) => (float[n,2] y)
<float[2,2,1,1] w = {0.5, -1, 2, 0.25}, float[2,1,1] shift = {1, -1}, float[2,2] dense = {1, 2, -3, 0.5}> {
    conv = Conv <kernel_shape = [1, 1]> (x, w)
    shifted = Add(conv, shift)
    joined = Sub(shifted, skip)
    active = Relu(joined)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    scores = Gemm(flat, dense)
    y = Softmax(scores)
}"""


def digest(case):
    return hashlib.sha256(case.model + repr(case.feeds).encode()).hexdigest()


def test_every_recipe_gives_a_valid_model():
    for name in sorted({recipe.name for recipe in recipes()}):
        case = generate(0, 0, [name])
        assert case.model, f"{name}: {case.discards}"
        onnx.checker.check_model(case.model, full_check=True)


def test_a_model_is_the_same_in_any_process_and_order():
    script = """
import hashlib
from lockstep.fuzzing.generating import generate
for index in reversed(range(120)):
    case = generate(7, index)
    print(hashlib.sha256(case.model + repr(case.feeds).encode()).hexdigest())
"""
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    printed = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    here = [digest(generate(7, index)) for index in range(120)]
    assert printed.stdout.split()[::-1] == here
    assert len(set(here) | {digest(generate(8, index)) for index in range(20)}) == 140


@pytest.mark.parametrize("element", [elements.FLOAT, elements.FLOAT16, elements.INT8, elements.UINT64, elements.INT4])
def test_values_keep_to_their_domain(element):
    def drawn(shape=(200,), **domain):
        values = Choices("seed").values(element, shape, **domain)
        assert (values.dtype, values.shape) == (elements.dtype_of(element), shape)
        return values.astype(np.float64)

    assert drawn(positive=True).min() > 0
    assert np.abs(drawn(nonzero=True)).min() > 0.09
    assert set(drawn(low=2, high=4, whole=True)) == {2, 3, 4}
    assert len(set(drawn((12,), distinct=True))) == 12
    assert drawn((), low=1, high=1) == 1 and drawn((0, 3)).size == 0
    if elements.is_float(element):
        assert np.abs(drawn(off_grid=1) % 1 - 0.5).max() < 0.36


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_mutation_gives_valid_models_that_differ(mutation):
    original = Original.load(onnx.parser.parse_model(OWN))
    cases = [generate(0, index, [mutation], [original]) for index in range(12)]
    assert len({digest(case) for case in cases}) > 3
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        assert all(np.isfinite(output).all() for output in lockstep.Evaluator(case.model).run(None, case.feeds))


def test_mutants_reach_every_worker():
    runs = [lockstep.fuzz("lockstep", models=[onnx.parser.parse_model(OWN)], count=60, jobs=jobs) for jobs in (1, 2)]
    assert runs[0].verdicts == {"ok": 60}
    assert runs[0].to_json() == runs[1].to_json()


def test_what_the_oracle_is_about_to_run_can_be_rescued():
    seen = []
    while True:
        try:
            with oracle.intercepting(len(seen)):
                case = generate(0, 3, ["chain"])
            break
        except oracle.Intercepted as stop:
            seen.append(onnx.load_from_string(stop.model))
    assert len(seen) > 1
    assert seen[-1].graph.node == onnx.load_from_string(case.model).graph.node
