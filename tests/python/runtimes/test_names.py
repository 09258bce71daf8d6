"""A misspelt name is refused, and one that the runtime acts on never is."""

import importlib.util

import onnxruntime
import pytest

from graphs import OLD_PYTHON, needs_old_peers
from lockstep import LockstepError
from lockstep.runtimes import resolve
from lockstep.runtimes.adapters import ort_names
from lockstep.runtimes.adapters.ort_rewrites import REWRITES

needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="openvino is not installed")


def start(name, options):
    with resolve(name, options=options, isolate=False) as runtime:
        return runtime.version()


@pytest.mark.parametrize(
    ("name", "options", "meant"),
    [
        ("onnxruntime", {"disable": "ConstantFolding,PadFusion"}, "Pad_Fusion"),
        ("onnxruntime", {"disable": "nchwctransformer"}, "NchwcTransformer"),
        ("onnxruntime", {"disable": "ConstantFoldng"}, "ConstantFolding"),
        ("onnxruntime", {"disable": "ConstantFold"}, "ConstantFolding"),
        ("onnxruntime", {"disable": "Level1_RuleBasedTransformr"}, "Level1_RuleBasedTransformer"),
        ("onnxruntime", {"optimization.disable_specified_optimizers": "GeluFusion,ConvBnFusion"}, "ConvBNFusion"),
        ("onnxruntime", {"session.disable_prepaking": "1"}, "session.disable_prepacking"),
        ("onnxruntime", {"session.x64quantprecison": "1"}, "session.x64quantprecision"),
        ("onnxruntime", {"session.enable_gelu_approximation": "1"}, "optimization.enable_gelu_approximation"),
        ("onnxruntime", {"ep.context_enabel": "1"}, "ep.context_enable"),
        ("onnxruntime", {"sesion.disable_prepacking": "1"}, "session.disable_prepacking"),
        ("onnxruntime", {"thread": "1"}, "threads"),
        ("onnxruntime:cdua", {}, "cuda"),
        ("lockstep", {"treads": "1"}, "threads"),
        pytest.param("openvino", {"precison": "f32"}, "precision", marks=needs_openvino),
        pytest.param("openvino:auto:cpu", {"NUM_STREAM": "1"}, "NUM_STREAMS", marks=needs_openvino),
        pytest.param("openvino:hetero:cpu", {"PERFORMENCE_HINT": "LATENCY"}, "PERFORMANCE_HINT", marks=needs_openvino),
    ],
)
def test_a_misspelt_name_is_refused_with_the_right_one(name, options, meant):
    with pytest.raises(LockstepError, match=f"Did you mean '{meant}'"):
        start(name, options)


@pytest.mark.skipif(ort_names.platform.machine() != "x86_64", reason="only a slip is refused here")
@pytest.mark.parametrize("options", [{"disable": "NoSuchRewrite"}, {"session.no_such_key_at_all": "1"}])
def test_a_name_like_no_other_is_refused_too(options):
    with pytest.raises(LockstepError, match=r"has no (rewrite 'NoSuchRewrite'|config key 'session\.no_such\w+')\.$"):
        start("onnxruntime", options)


@pytest.mark.skipif("AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="no such provider")
@pytest.mark.skipif(ort_names.platform.machine() != "x86_64", reason="only a slip is refused here")
def test_an_option_that_a_provider_would_pass_over_is_refused():
    with pytest.raises(LockstepError, match="no azure provider option 'no_such_option'"):
        start("onnxruntime:azure", {"provider.no_such_option": "1"})


@pytest.mark.parametrize(
    "options",
    [
        {"disable": ",".join(REWRITES)},
        {"disable": "EnsureUniqueDQForNodeUnit MemcpyTransformer TransposeOptimizer_CUDAExecutionProvider"},
        {"session.use_ort_model_bytes_directly": "0", "session.allow_released_opsets_only": "0"},
        {"mlas.enable_gemm_fastmath_arm64_bfloat16": "1", "ep.share_ep_contexts": "0", "ep.acme.turbo": "1"},
    ],
)
@pytest.mark.parametrize("place", ["", pytest.param(f"@{OLD_PYTHON}", marks=needs_old_peers)], ids=["here", "old"])
def test_valid_names_pass_whether_listed_or_not(place, options):
    assert start(f"onnxruntime{place}", options)[0].isdigit()


def test_a_rewrite_of_a_later_release_passes(monkeypatch):
    """Each name that this release logs stands in turn for one that our list lacks, beside its near namesakes."""
    for name in ("GeluFusionL2", "MatMulNBitsFusion", "Level2_RuleBasedTransformer", "QDQS8ToU8Transformer"):
        monkeypatch.setattr(ort_names, "REWRITES", [other for other in REWRITES if other != name])
        assert start("onnxruntime", {"disable": name}) == onnxruntime.__version__


@needs_openvino
@pytest.mark.parametrize("device", ["cpu", "auto:cpu", "hetero:cpu"])
def test_openvino_takes_the_properties_that_it_does_not_list(device):
    assert start(f"openvino:{device}", {"CACHE_DIR": "", "precision": "f32", "threads": "1"})[0].isdigit()
