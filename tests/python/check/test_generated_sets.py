"""With no inputs given: the sets that are made, the sizes that are solved, and the faults that need them."""

import json

import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, honest, scaled
from graphs import lockstep_command, normal, parse, summary
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.loading import to_model

TANH = parse("(float[batch,n] x) => (float[batch,n] y) { [tanh] y = Tanh (x) }")
MASKED = parse(
    """(float[batch,seq] x, int64[batch,seq] attention_mask) => (float[batch,seq] y) {
        [keep] f = Cast <to = 1> (attention_mask)  i = Sub (one, f)  b = Mul (i, low)  s = Add (x, b)  y = Softmax (s)
    }""",
    one=np.float32(1),
    low=np.float32(-1e4),
)


def made(model, shapes=None, **options):
    return sample(to_model(model), None, Sampling(**options), shapes=shapes)


def sizes(model, **options):
    return [info.sizes for info in made(model, **options).sets]


def spoiling(spoil):
    """A runtime for a model of one node, whose output is `spoil(right, *inputs)`."""

    def run(model, feeds, optimize):
        (right,) = honest(model, feeds, optimize)
        return [np.asarray(spoil(right, *(feeds[info.name] for info in model.graph.input)), right.dtype)]

    return run


def test_each_set_has_its_purpose():
    data = made(TANH)
    assert [(info.purpose, info.sizes, info.extreme) for info in data.sets] == [
        ("mixed sizes", {"batch": 3, "n": 37}, False),
        ("the least sizes", {"batch": 1, "n": 1}, False),
        ("large values", {"batch": 128, "n": 128}, True),
        ("tiny values, zeros and ties", {"batch": 4, "n": 8}, True),
    ]
    large, tiny = data.feeds[2]["x"], data.feeds[3]["x"]
    assert large.min() < -900 and large.max() > 900 and (large.max(1) < 0).any()
    assert 0 < np.abs(tiny).max() < 0.01 and not tiny[-1].any() and len(np.unique(tiny)) < 8


def test_quick_samples_and_thorough_say_how_many():
    usual = made(TANH).feeds
    assert [len(made(TANH, **options).feeds) for options in ({"quick": True}, {"samples": 2}, {"samples": 9})] == [
        1,
        2,
        9,
    ]
    assert np.array_equal(made(TANH, quick=True).feeds[0]["x"], usual[0]["x"])
    assert np.array_equal(made(TANH, data_set=2).feeds[0]["x"], usual[2]["x"])
    assert not np.array_equal(made(TANH, seed=1).feeds[0]["x"], usual[0]["x"])
    more = made(TANH, thorough=True)
    assert len({info.sizes["n"] for info in more.sets}) > 4 and max(np.abs(f["x"]).max() for f in more.feeds) > 1e7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples must be at least 1"),
        ({"steps": 1.5}, "steps must be at least 0, whole"),
        ({"quick": True, "thorough": True}, "--quick asks for one set"),
        ({"data_set": 4}, "there is no data set 4: there are 4 sets"),
        ({"steps": 2}, "no output of the model looks like a state"),
        ({"state": {"x": "z"}}, "'z', which is no output"),
    ],
)
def test_a_bad_choice_of_sets_is_refused(options, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        lockstep.check(TANH, None, honest, **options)


def test_masks_are_padded_on_both_sides():
    right, left, whole = made(MASKED).feeds[0]["attention_mask"]
    assert (right[0], right[-1], left[0], left[-1]) == (1, 0, 0, 1) and whole.all()


def test_a_pinned_shape_stays_and_the_rest_varies():
    model = parse("(float[n,4] a, float[m,4] b) => (float[k,4] y) { y = Concat <axis = 0> (a, b) }")
    found = [info.sizes for info in made(model, {"a": [5, 4]}).sets]
    assert {each["n"] for each in found} == {5} and len({each["m"] for each in found}) > 2


@pytest.mark.parametrize(
    ("name", "size"),
    [("n + m", lambda n, m: n + m), ("2*n + 1", lambda n, m: 2 * n + 1), ("floor(n/2) + m", lambda n, m: n // 2 + m)],
)
def test_expressions_in_names_hold(name, size):
    model = parse(
        "(float[n] a, float[m] b, float[k] c) => (float[n] x, float[m] y, float[k] z)"
        "{ x = Neg (a) y = Neg (b) z = Neg (c) }"
    )
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = name
    assert all(len(f["c"]) == size(len(f["a"]), len(f["b"])) for f in made(model).feeds)


def test_a_pinned_expression_is_solved():
    model = parse("(float[n] a, float[k] c) => (float[n] x, float[k] z) { x = Neg (a) z = Neg (c) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n + 1"
    assert {len(feeds["a"]) for feeds in made(model, {"c": [11]}).feeds} == {5}


def test_sizes_that_must_be_equal_are_and_others_are_not():
    model = parse("(float[b,p,q] u, float[c,r,s] v) => (float[b,p,s] y) { y = MatMul (u, v) }")
    first = sizes(model)[0]
    assert first["b"] == first["c"] == 3 and first["q"] == first["r"] and len({first[k] for k in "pqs"}) == 3


def test_a_strided_network_gets_its_multiples():
    model = parse(
        """(float[N,1,H,W] x) => (float[N,1,H,W] y) {
            down = MaxPool <kernel_shape = [16,16], strides = [16,16]> (x)
            up = ConvTranspose <strides = [16,16]> (down, w)
            y = Add (x, up)
        }""",
        w=(1, 1, 16, 16),
    )
    first, least, *_ = sizes(model)
    assert first == {"N": 3, "H": 80, "W": 96} and least == {"N": 1, "H": 16, "W": 16}


def test_a_size_comes_from_the_weights_behind_other_nodes():
    model = parse(
        "(float[N,C,T] x) => (float[N,T,2] y) { t = Transpose <perm = [0,2,1]> (x) y = MatMul (t, w) }", w=(23, 2)
    )
    assert {each["C"] for each in sizes(model)} == {23} and len({each["T"] for each in sizes(model)}) > 2


def test_sizes_are_solved_behind_an_operator_that_is_lacking():
    model = parse(
        "(float[N,6] x, float[N,K] z) => (float[N,5] y)"
        "{ a = custom.Odd (x)  c = Concat <axis = 0> (a, z) y = MatMul (c, w) }",
        w=(6, 5),
    )
    assert sizes(model)[0]["K"] == 6


def test_a_failure_on_inputs_that_the_oracle_did_not_run_blames_nobody():
    def choosy(model, feeds, optimize):
        if any(node.op_type in ("Odd", "Tanh") for node in model.graph.node):
            raise ValueError("these are no valid boxes")
        return honest(model, feeds, optimize)

    model = parse("(float[N,6] x) => (float[N,6] y) { y = custom.Odd (x) }")
    report = lockstep.check(model, None, choosy)
    assert report.verdict == "incomplete" and "made-up-inputs" in {finding.kind for finding in report.findings}
    assert lockstep.check(model, normal(2, 6), choosy).verdict == "failed"
    assert lockstep.check(TANH, None, choosy).verdict == "failed"


@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_model_that_no_input_can_run_is_invalid(batch):
    model = parse(f"(float[{batch},4,6,6] x) => (float[{batch},4,6,6] y) {{ [act] y = PRelu (x, slope) }}", slope=(4,))
    with pytest.raises(lockstep.LockstepError, match=r"the model is invalid.*PRelu 'act'") as caught:
        lockstep.check(model, None, honest)
    assert "--shape" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "(float[N] x) => (float[N] y) { e = Exp (x) y = Mul (e, e) }",
        "(float16[N] x) => (float16[N] y) { s = Mul (x, x) y = Mul (s, x) }",
        "(float[N] x) => (float[N] y) { l = Log (x) y = Div (l, x) }",
        "(int32[N] x) => (int32[N] y) { y = Mul (x, x) }",
    ],
)
def test_extreme_values_stay_within_what_the_model_can_mean(text):
    model = parse(text)
    data = made(model)
    assert any(info.purpose == "large values" for info in data.sets)
    for feeds in data.feeds:
        (y,) = honest(model, feeds, False)
        assert np.isfinite(y).all() and (y.dtype.kind == "f" or np.array_equal(y, feeds["x"].astype(object) ** 2))


def test_an_input_that_is_a_size_gets_no_extreme_value():
    model = parse("(float[3] x, int64[1] times) => (float[K] y) { y = Tile (x, times) }")
    data = made(model)
    assert max(feeds["times"][0] for feeds in data.feeds) <= 4 < max(feeds["x"].max() for feeds in data.feeds)


@pytest.mark.parametrize(
    ("spoil", "purpose"),
    [
        (lambda y, x: np.broadcast_to(y[:1], y.shape), "mixed sizes"),
        (lambda y, x: y * (x.size > 1), "the least sizes"),
        (lambda y, x: np.where(x > 90, np.nan, y), "large values"),
        (lambda y, x: np.where(x == 0, 1, y), "tiny values, zeros and ties"),
    ],
)
def test_a_finding_names_the_set_that_shows_it(spoil, purpose):
    report = lockstep.check(TANH, None, spoiling(spoil))
    assert summary(report) == [("wrong", "kernel", ["tanh"])]
    number = report.findings[0].data_set
    assert report.sets[number].purpose == purpose and f"in data set {number} ({purpose})" in str(report)
    alone = lockstep.check(TANH, None, spoiling(spoil), data_set=number)
    assert alone.data_sets == 1 and alone.findings[0].evidence == report.findings[0].evidence


def test_integers_that_go_through_floats_are_found():
    model = parse("(int32[n] a) => (int32[n] y) { y = Div (a, three) }", three=np.int32(3))
    assert (
        lockstep.check(model, None, spoiling(lambda _, a: np.trunc(np.float32(a) / np.float32(3)))).verdict == "wrong"
    )
    assert lockstep.check(model, None, honest).verdict == "ok"


def test_a_divisor_is_never_zero():
    model = parse("(int32[n] a, int32[n] b) => (int32[n] y) { y = Mod (a, b) }")
    assert all(feeds["b"].all() for feeds in made(model).feeds)


def test_refusing_extreme_values_is_no_fault_but_refusing_ordinary_ones_is():
    def within(limit):
        def run(model, feeds, optimize):
            if model.graph.node[0].op_type == "Tanh" and np.abs(feeds["x"]).max() > limit:
                raise ValueError("out of range")
            return honest(model, feeds, optimize)

        return run

    report = lockstep.check(TANH, None, within(10))
    assert report.verdict == "ok" and "made-up-inputs" in {entry.kind for entry in report.unjudged}
    assert lockstep.check(TANH, None, within(1)).verdict == "failed"


def test_a_result_that_extreme_values_blur_is_no_doubt_but_a_fault_on_them_is_found():
    model = parse("(float[N,64] x) => (float[N,64] y) { [square] s = Mul (x, x)  [sin] y = Sin (s) }")
    assert lockstep.check(model, None, honest).verdict == "ok"

    def saturating(model, feeds, optimize):
        return honest(model, feeds | {"x": np.minimum(feeds["x"], 500)} if "x" in feeds else feeds, optimize)

    assert summary(lockstep.check(model, None, saturating)) == [("wrong", "kernel", ["square"])]


def test_one_length_at_1_beside_another():
    model = parse("(float[q,4] a, float[4,k] b) => (float[q,k] y) { y = MatMul (a, b) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "q_len"
    assert (
        lockstep.check(model, None, spoiling(lambda y, a, b: -y if len(a) == 1 < b.shape[1] else y)).verdict == "wrong"
    )


@pytest.mark.parametrize(
    ("declared", "condition"),
    [
        ("int64 rate", "c = Equal (rate, number)"),
        ("bool flag", "c = Not (flag)"),
        ("float[3] z", "m = ReduceMin <keepdims = 0> (z)  c = Greater (m, level)"),
        ("float[T] z", "s = Shape (z)  c = Equal (s, length)"),
    ],
)
def test_the_other_branch_is_reached(declared, condition):
    model = parse(
        f"""(float[4] x, {declared}) => (float[4] y) {{ {condition}
            [if] y = If (c) <then_branch = a () => (float[4] p) {{ [then] p = Neg (x) }},
                             else_branch = b () => (float[4] q) {{ [else] q = Abs (x) }}>
        }}""",
        number=np.array(16000),
        level=np.float32(5000),
        length=np.array([50]),
    )
    assert lockstep.check(model, None, honest).coverage.branches == ["if/else_branch", "if/then_branch"]
    for node in ("then", "else"):
        assert summary(lockstep.check(model, None, Planted([node], scaled(1.1)))) == [("wrong", "kernel", [node])]


def test_the_report_names_the_clamps_and_masks_that_never_acted():
    model = parse(
        "(float[n] x, bool[n] mask) => (float[n] y)"
        "{ t = Tanh (x)  [clip] c = Clip (t, low, high)  [pick] y = Where (mask, c, x) }",
        low=np.float32(-0.5),
        high=np.float32(6),
    )
    assert lockstep.check(model, None, honest).coverage.idle == ["the upper bound of Clip 'clip'"]
    report = lockstep.check(model, {"x": np.float32([1, 2]), "mask": np.ones(2, bool)}, honest)
    assert set(report.coverage.idle) == {
        "the lower bound of Clip 'clip'",
        "the upper bound of Clip 'clip'",
        "the mask 'mask'",
        "the second choice of Where 'pick'",
    }
    assert "Never acted: " in str(report) and "Sizes tried: n 2" in str(report)


def test_a_recurrence_says_whether_its_clip_acted():
    model = parse(
        "(float[3,1,2] x) => (float[3,1,1,2] y) { [rnn] y = RNN <hidden_size = 2, clip = 20.0> (x, w, r) }",
        w=(1, 2, 2),
        r=(1, 2, 2),
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("activations", ["Relu"]))
    assert lockstep.check(model, None, honest, quick=True).coverage.idle == ["the clip of RNN 'rnn'"]
    assert lockstep.check(model, None, honest).coverage.idle == []


def test_diff_and_precision_get_the_sets():
    def lstm(direction):
        node = f'y = LSTM <hidden_size = 3, direction = "{direction}"> (x, w, r)'
        return parse(f"(float[seq,batch,2] x) => (float[seq,1,batch,3] y) {{ {node} }}", w=(1, 12, 2), r=(1, 12, 3))

    assert lockstep.diff(lstm("forward"), lstm("reverse")).verdict == "wrong"
    assert lockstep.diff(lstm("forward"), lstm("forward")).verdict == "ok"
    square = parse("(float[batch,n] x) => (float[batch,n] y) { y = Mul (x, x) }")
    report = lockstep.precision(square)
    assert report.verdict == "ok" and [info.purpose for info in report.sets] == ["mixed sizes", "the least sizes"]


def test_the_command_that_repeats_a_set_does(tmp_path, plug_in_folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(plug_in_folder))
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Identity (x) }"), tmp_path / "model.onnx")
    arguments = ["check", "model.onnx", "--runtime", "saturating", "--seed", "3", "--json", "report.json"]
    assert lockstep_command(*arguments, cwd=tmp_path).returncode == 1
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert finding["repeat"] == " ".join(["lockstep", *arguments, "--data-set", "2"])
    assert lockstep_command(*finding["repeat"].split()[1:], cwd=tmp_path).returncode == 1
    again = json.loads((tmp_path / "report.json").read_text())
    assert again["data_sets"] == 1 and again["findings"][0]["evidence"] == finding["evidence"]
