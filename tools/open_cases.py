"""An example of each thing that the error rules leave open. The rules themselves say what it is.

docs/unspecified.md is made from these, and the tests see to it that no rule's reason lacks one.
"""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx
from PIL import ExifTags, Image

import lockstep

SHORT_NAMES = {"f": "float32", "d": "float64", "i": "int32", "l": "int64", "s": "object"}


def array(text):
    """Such as "f[2] 1 nan" or "s[2] a|b". A single value fills the array."""
    name, sizes, values = re.fullmatch(r"(\w+)\[(.*?)\] ?(.*)", text, re.DOTALL).groups()
    dtype = np.dtype(getattr(ml_dtypes, name, SHORT_NAMES.get(name, name)))
    items = values.split("|") if name == "s" else [float(value) for value in values.split()]
    return np.resize(
        np.array(items, object if name == "s" else float).astype(dtype), [*map(int, re.findall(r"\d+", sizes))]
    )


def _value(text):
    """An array, or for "map f[2] 5 6" a map from its positions to its elements."""
    return dict(enumerate(array(text[4:]))) if text.startswith("map ") else array(text)


def _type_of(value):
    if isinstance(value, dict):
        return onnx.helper.make_map_type_proto(onnx.TensorProto.INT64, _type_of(value[0]))
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


@dataclass(frozen=True)
class Case:
    """One node, with a result that differs from Lockstep's and is nobody's fault."""

    operator: str  # Such as "Div-14" or "ai.onnx.ml.Scaler-1", with an opset. Spaces separate several.
    attributes: str
    inputs: str  # Separated by semicolons. An empty one is omitted.
    accepted: str
    wrong: str | None = None  # A result that the same rule refuses. None where it takes any value for those elements.
    output: int = 0
    outputs: int = 1

    @property
    def name(self):
        return self.operator.partition("-")[0]

    def model(self):
        """The model, and its feeds."""
        domain, _, name = self.name.rpartition(".")
        texts = [text.lstrip() for text in self.inputs.split(";")] if self.inputs else []
        feeds = {f"x{i}": _value(text) for i, text in enumerate(texts) if text}
        inputs = ", ".join(f"x{i}" if text else '""' for i, text in enumerate(texts))
        outputs = ", ".join(f"y{i}" for i in range(max(self.outputs, self.output + 1)))
        opsets = {"": 21, domain: self.operator.partition("-")[2]}
        imports = ", ".join(f'"{key}": {version}' for key, version in opsets.items())
        attributes = f"<{self.attributes}>" if self.attributes else ""
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: [{imports}]> g () => ({outputs})"
            f"{{ {outputs} = {self.name if domain else name} {attributes} ({inputs}) }}"
        )
        model.graph.input.extend(onnx.helper.make_value_info(key, _type_of(value)) for key, value in feeds.items())
        return model, feeds

    def report(self, result):
        """The report on a runtime that gives this result for the output, and is right about the others."""
        model, feeds = self.model()
        results = dict(
            zip((o.name for o in model.graph.output), lockstep.Evaluator(model).run(None, feeds), strict=True)
        )
        results[f"y{self.output}"] = array(result)

        def runtime(given, its_feeds, _optimize):
            names = [output.name for output in given.graph.output]
            if results.keys() >= set(names):
                return [results[name] for name in names]
            return lockstep.Evaluator(given).run(None, its_feeds)  # A part of the node's body.

        return lockstep.check(model, feeds, runtime, threads=1)

    def reason(self):
        """Why the accepted result is nobody's fault."""
        # The body of a loop that never runs is unchecked.
        findings = [finding for finding in self.report(self.accepted).findings if finding.verdict != "unchecked"]
        if [finding.verdict for finding in findings] != ["unspecified"]:
            raise ValueError(f"{self} is not left open: {findings}")
        return findings[0].reason


def _encoded(mode, colour, file_format, **options):
    """The bytes of an image of one row and two columns, as an input."""
    file = io.BytesIO()
    Image.new(mode, (2, 1), colour).save(file, file_format, **options)
    return f"uint8[{file.tell()}] " + " ".join(map(str, file.getvalue()))


_TURNED = Image.Exif()
_TURNED[ExifTags.Base.Orientation] = 6
_ROW = "f[1,1,5] 1 2 3 4 5"
_TRANSPOSED = "f[1,1,2] 1 2; f[1,1,3] 1 10 100"
_NORM = "f[2,1] 1 3; f[1] 1; f[1] 0; f[1] 0; f[1] 1"
_QKV = "f[1,1,1,1] 0; f[1,1,2,1] 0; f[1,1,2,1] 2 4"
_BOXES = "f[1,3,4] 0 0 2 2 0 1 2 3 5 5 6 6"
_RNN = "f[2,1,1] 1; f[1,1,1] 1; f[1,1,1] 0"
_LSTM = "f[1,1,1] 1; f[1,4,1] 1 2 3 4; f[1,4,1] 0"
_LINEAR = 'hidden_size=1, activations=["Relu","Relu","Relu"]'
_STUMP = (
    "nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_truenodeids=[1,0,0], "
    'nodes_falsenodeids=[2,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[16777216.0,0.0,0.0], '
)
_TARGETS = _STUMP + "target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0], "
_CLASSES = _STUMP + "class_treeids=[0,0], class_nodeids=[1,2], class_weights=[-1.0,2.0], "
_SVM = "vectors_per_class=[1,1], support_vectors=[1.0,-1.0], coefficients=[1.0,-1.0], rho=[0.0], classlabels_ints=[0,1]"
_BYTES = "uint8[2,1] 1; f[] 1"
ML, MS = "ai.onnx.ml.", "com.microsoft."

_GROUPED = [
    # Integers
    Case("Add-14 Mul-14", "", "int8[] 127; int8[] 2", "int8[] 127"),
    Case("Sub-14", "", "int8[] 127; int8[] -2", "int8[] 127"),
    Case("Abs-13 Neg-13", "", "int8[] -128", "int8[] 127"),
    Case("Div-14 Mod-13", "", "i[] 1; i[] 0", "i[] -7"),
    Case("Pow-15", "", "i[] 2; i[] 40", "i[] 7"),
    Case("Pow-15", "", "i[] 2; f[] 0.9", "i[] 2", "i[] 3"),
    Case("Erf-9", "", "i[2] 0 2", "i[2] 0 1", "i[2] 0 2"),
    Case("BitShift-11", 'direction="LEFT"', "uint32[] 1; uint32[] 32", "uint32[] 1"),
    Case("Shrink-9", "bias=0.5", "i[2] 0 4", "i[2] 0 3", "i[2] 0 5"),
    Case("Shrink-9", "bias=-1.0", "int8[] 127", "int8[] 127"),
    Case("Gemm-13", "alpha=0.5", "i[1,1] 3; i[1,1] 1", "i[1,1] 2", "i[1,1] 3"),
    Case("ReduceSum-13 ReduceProd-13 ReduceL1-13 ReduceSumSquare-13", "", "i[2] 2147483647 2", "i[1] 7"),
    Case("ReduceMean-13", "", "i[2] 3 4", "i[1] 4", "i[1] 5"),
    Case("ReduceLogSum-13", "", "i[1] 0", "i[1] 7"),
    Case("CumSum-14", "", "i[2] 2147483647; l[] 0", "i[2] 2147483647"),
    Case("Einsum-12", 'equation="i->"', "i[2] 2147483647", "i[] 7"),
    # NaN and infinity
    Case("Relu-14 LeakyRelu-16 Sign-13", "", "f[] nan", "f[] 0", "f[] 1000"),
    Case("ThresholdedRelu-10 Shrink-9", "", "f[] nan", "f[] nan", "f[] 1000"),
    Case("Elu-6 Celu-12 Selu-6 HardSigmoid-6", "", "f[] nan", "f[] 0", "f[] 1000"),
    Case("Min-13 Max-13 Clip-13", "", "f[] nan; f[] 2", "f[] 2", "f[] 1000"),
    Case("PRelu-16", "", "f[] nan; f[] 2", "f[] 0", "f[] 1000"),
    Case("Gelu-20 HardSwish-14 Mish-18 Swish-24", "", "f[] -inf", "f[] 0", "f[] 1"),
    Case("Softsign-1", "", "f[] inf", "f[] 1", "f[] 2"),
    Case("Pow-15", "", "f[] -inf; f[] 0.25", "f[] nan", "f[] 0"),
    Case("Gemm-13", "beta=0.0", "f[1,1] 2; f[1,1] 3; f[1] inf", "f[1,1] nan", "f[1,1] 7"),
    Case("Softmax-13", "", "f[2] -inf", "f[2] 0.5", "f[2] 7"),
    Case("LogSoftmax-13", "", "f[2] -inf", "f[2] -0.7", "f[2] 7"),
    Case("ReduceMax-13 ReduceMin-13", "", "f[2] nan 1", "f[1] 1", "f[1] 1000"),
    Case("ArgMax-13 ArgMin-13", "", "f[2] nan 1", "l[1] 1", "l[1] 2"),
    Case("Hardmax-13", "", "f[2] nan 1", "f[2] 0 1", "f[2] 0 2"),
    Case("TopK-11", "", "f[2,2] nan 1 2 3; l[1] 1", "f[2,1] 1 3", "f[2,1] 1 2", outputs=2),
    Case("TopK-11", "sorted=0", "f[3] nan 1 2; l[1] 2", "f[2] 1 2", "f[2] 1 7", outputs=2),
    Case("Unique-11", "", "f[3] 2 nan 1", "f[3] nan 1 2", "f[3] nan 2 1"),
    Case("Unique-11", "", "f[3] 2 nan 1", "l[2] 2 0", "l[2] 1 0", output=1),
    Case("Unique-11", "", "f[3] 2 nan 1", "l[3] 2 0 1", "l[3] 1 0 1", output=2),
    Case("Unique-11", "", "f[3] 2 nan 1", "l[2] 1 2", "l[2] 1 1", output=3),
    Case("MaxPool-12", "kernel_shape=[2]", "f[1,1,2] nan 1", "f[1,1,1] 1", "f[1,1,1] 1000"),
    Case("GlobalMaxPool-1", "", "f[1,1,2] nan 1", "f[1,1,1] 1", "f[1,1,1] 1000"),
    Case("MaxRoiPool-1", "pooled_shape=[1,1]", "f[1,1,1,3] 1 nan 3; f[1,5] 0 0 0 2 0", "f[1,1,1,1] 1", "f[1,1,1,1] 7"),
    Case("ScatterElements-18", 'reduction="max"', "f[1] 1; l[1] 0; f[1] nan", "f[1] 1", "f[1] 7"),
    Case("ReduceProd-13", "", "f[4] 1e30 1e-30", "f[1] inf", "f[1] 1e30"),
    Case("ReduceMean-13", "", "d[2] 1e308", "d[1] 1e308", "d[1] 0.99e308"),
    Case("MeanVarianceNormalization-13", "axes=[0]", "d[2] 1e300 -1e300", "d[2] 1 -1", "d[2] 1 -0.9"),
    Case("ReduceL2-13", "", "d[2] 3e-200 4e-200", "d[1] 5e-200", "d[1] 4e-200"),
    Case("ReduceLogSumExp-18", "", "f[2] 951 3", "f[1] inf", "f[1] 1000"),
    Case("Det-11", "", "f[2,2] inf 1 1 1", "f[] nan", "f[] 7"),
    Case("DFT-20", "", "f[1,2,1] inf 1", "f[1,2,2] nan", "f[1,2,2] 7"),
    Case("OneHot-11", "", "f[2] nan 1; l[] 2; f[2] 0 1", "f[2,2] 0 1 0 1", "f[2,2] 0 1 1 0"),
    # Nothing to compute from
    Case("ReduceMean-13", "", "f[0]", "f[1] 0"),
    Case("LayerNormalization-17", "", "f[1,0]; f[0]", "f[1,1] 7", output=1),
    Case("NegativeLogLikelihoodLoss-13 SoftmaxCrossEntropyLoss-13", "ignore_index=0", "f[1,2] 1; l[1] 0", "f[] 7"),
    Case("HannWindow-17 HammingWindow-17 BlackmanWindow-17", "periodic=0", "l[] 1", "f[1] nan"),
    Case("RandomUniform-1", "shape=[1], low=1.0, high=0.0", "", "f[1] 7"),
    Case("Dropout-10", "", "f[1] 3", "bool[1] 0", output=1),
    # Conversions
    Case("Cast-21", "to=2", "f[] 300", "uint8[] 255"),
    Case("Cast-21", "to=6", "s[] 1.5", "i[] 2"),
    Case("Cast-21", "to=8", "d[] 0.123456789", "s[] 0.123457", "s[] 0.12"),
    Case("Cast-21", "to=22", "f[] 1.75", "int4[] 2", "int4[] 3"),
    Case("Cast-21", "to=18", "f[] inf", "float8_e4m3fnuz[] 240", "float8_e4m3fnuz[] 1"),
    Case("Cast-24", "to=23", "f[] nan", "float4_e2m1fn[] 1"),
    Case("Cast-24", "to=24", "f[] -2", "float8_e8m0fnu[] 8"),
    Case(
        "Cast-24", 'to=24, saturate=0, round_mode="down"', "f[] 2e38", "float8_e8m0fnu[] 1.7e38", "float8_e8m0fnu[] 1"
    ),
    Case("QuantizeLinear-21", "", "f[] nan; f[] 1", "uint8[] 7"),
    Case("QuantizeLinear-21", "output_dtype=17", "f[] inf; f[] 1", "float8_e4m3fn[] nan", "float8_e4m3fn[] 1"),
    Case("DynamicQuantizeLinear-11", "", "f[3] 1 nan 2", "uint8[3] 9 0 9", "uint8[3] 9 0 8", outputs=3),
    Case("DynamicQuantizeLinear-11", "", "f[3] 1 nan 2", "f[] 0.004", "f[] 0.5", output=1, outputs=3),
    Case("DynamicQuantizeLinear-11", "", "f[2] 0", "f[] 0", "f[] 2", output=1, outputs=3),
    Case(MS + "DynamicQuantizeMatMul-1", "", f"f[1,2] 1 inf; {_BYTES}", "f[1,1] 7"),
    Case("Mod-13", "", "f[] -5; f[] 3", "f[] -2", "f[] 2"),
    # Moving elements
    Case("Squeeze-13", "", "f[1,2] 1 2; l[0]", "f[2] 1 2", "f[2] 2 1"),
    Case("Pad-19", 'mode="wrap"', "f[3] 1 2 3; l[2] -1 1", "f[3] 2 3 1", "f[3] 2 3 3"),
    Case("OneHot-9", "", "l[1] -1; l[] 2; f[2] 0 1", "f[1,2] 0 1", "f[1,2] 1 0"),
    Case("ScatterElements-18", "", "f[1] 0; l[2] 0; f[2] 1 2", "f[1] 1", "f[1] 3"),
    Case("ScatterND-18", "", "f[1] 0; l[2,1] 0; f[2] 1 2", "f[1] 1", "f[1] 0"),
    Case("MaxUnpool-11", "kernel_shape=[1]", "f[1,1,2] 5 6; l[1,1,2] 1", "f[1,1,2] 0 5", "f[1,1,2] 0 11"),
    Case(
        "Loop-16",
        "body=b (int64 i, bool c) => (bool d, float[2] v) {d = Identity(c) v = Constant<value_floats=[1.0,2.0]>()}",
        "l[] 0; bool[] 1",
        "f[0]",
        "f[1,2] 1 2",
    ),
    # Windows and norms
    Case(
        "ConvTranspose-10", "strides=[2], output_shape=[4]", _TRANSPOSED, "f[1,1,4] 1 10 102 20", "f[1,1,4] 1 10 102 21"
    ),
    Case(
        "ConvTranspose-11",
        'strides=[2], auto_pad="SAME_LOWER"',
        "f[1,1,2] 1 2; f[1,1,1] 1",
        "f[1,1,3] 1 0 2",
        "f[1,1,3] 1 0 3",
    ),
    Case("MaxPool-12", "kernel_shape=[2]", "f[1,1,2] 1", "l[1,1,1] 1", "l[1,1,1] 2", output=1),
    Case("MaxPool-12 AveragePool-19", "kernel_shape=[1], pads=[1,0]", "f[1,1,1] 2", "f[1,1,2] 7 2"),
    Case(
        "MaxPool-19 AveragePool-19 LpPool-19",
        "kernel_shape=[2], strides=[3], ceil_mode=1, pads=[1,1]",
        "f[1,1,2] 1",
        "f[1,1,2] 1 0",
        "f[1,1,2] 2 0",
    ),
    Case(
        "MaxPool-22 AveragePool-22 LpPool-22",
        'kernel_shape=[1], strides=[5], auto_pad="SAME_UPPER"',
        _ROW,
        "f[1,1,1] 3",
        "f[1,1,1] 5",
    ),
    Case("PRelu-6", "", "f[1,2,2] -1; f[2] 1 2", "f[1,2,2] -1 -2", "f[1,2,2] -1 -3"),
    Case("BatchNormalization-6", "epsilon=0.0", _NORM, "f[2,1] -1 1", "f[2,1] -1 2"),
    Case("BatchNormalization-9", "epsilon=0.0", _NORM, "f[1] 2", "f[1] 3", output=4),
    Case(MS + "SkipSimplifiedLayerNormalization-1", "", "f[1,1,2] 1; f[1,1,2] 1; f[2] 1", "f[1,1,1] 7", output=1),
    Case(MS + "EmbedLayerNormalization-1", "", "i[1,2] 0; ; f[1,2] 1; f[2,2] 1; ; f[2] 1; f[2] 0", "i[1] 7", output=1),
    Case(
        MS + "EmbedLayerNormalization-1",
        "",
        "i[1,2] 0; ; f[1,2] 1; f[2,2] 1; ; f[2] 1; f[2] 0; i[1,2] 0 1",
        "i[1] 0",
        output=1,
    ),
    # Images
    Case("Resize-19", 'mode="linear"', "f[2] 0 4; ; f[1] 1.75", "f[3] 0 2 4", "f[3] 0 3 4"),
    Case(
        "Resize-19",
        'coordinate_transformation_mode="tf_crop_and_resize"',
        "f[4] 1; f[2] 0 0.5; f[1] 1",
        "f[2] 1",
        "f[2] 2",
    ),
    Case(
        "Resize-11",
        'coordinate_transformation_mode="tf_half_pixel_for_nn", mode="linear"',
        "f[2] 0 4; f[0]; f[1] 1",
        "f[2] 2 4",
        "f[2] 3 4",
    ),
    Case("Resize-10 Upsample-9", 'mode="linear"', "f[2] 0 4; f[1] 2", "f[4] 0 1 3 4", "f[4] 0 1 3 5"),
    Case("Resize-19", 'mode="linear"', "i[2] 0 1; ; ; l[1] 4", "i[4] 0 1 1 1", "i[4] 0 2 1 1"),
    Case("Resize-19", 'mode="linear"', "bool[2] 0 1; ; ; l[1] 1", "bool[1] 1"),
    Case("Resize-19", 'mode="linear"', "f[2] 0 inf; ; ; l[1] 1", "f[1] nan"),
    Case("Resize-19", 'mode="cubic"', "uint8[4] 0 255 255 0; ; ; l[1] 1", "uint8[1] 47"),
    Case("GridSample-20", "", "f[1,1,2] 1; f[1,1,1] nan", "f[1,1,1] 7"),
    Case(
        "GridSample-20",
        'mode="cubic", padding_mode="border", align_corners=1',
        "f[1,1,3] 0 4 8; f[1,1,1] -1.5",
        "f[1,1,1] 0",
        "f[1,1,1] 7",
    ),
    Case(
        "AffineGrid-20",
        "align_corners=1",
        "f[1,2,3] 1 0 0 0 1 0; l[4] 1 1 1 2",
        "f[1,1,2,2] -1 -1 1 -1",
        "f[1,1,2,2] -1 -1 0 -1",
    ),
    Case(
        "RoiAlign-16",
        'mode="max", sampling_ratio=1',
        "f[1,1,2,2] 4; f[1,4] 0 0 2 2; l[1] 0",
        "f[1,1,1,1] 4",
        "f[1,1,1,1] 7",
    ),
    Case("MaxRoiPool-1", "pooled_shape=[1,1]", "f[1,1,1,3] 1 2 3; f[1,5] 0 0 0 1.4 0", "f[1,1,1,1] 3", "f[1,1,1,1] 4"),
    Case(
        "NonMaxSuppression-11",
        "",
        f"{_BOXES}; f[1,1,3] 2 1 0; l[] 9; f[] 1; f[] 1",
        "l[2,3] 0 0 0 0 0 1",
        "l[2,3] 0 0 0 0 0 2",
    ),
    Case(
        "NonMaxSuppression-11",
        "",
        f"{_BOXES}; f[1,1,3] 2 1 0; l[] 2; f[] 1",
        "l[2,3] 0 0 1 0 0 0",
        "l[2,3] 0 0 2 0 0 0",
    ),
    Case(
        "NonMaxSuppression-11",
        "",
        f"{_BOXES}; f[1,1,3] 2 1 nan; l[] 9; f[] 0.1",
        "l[2,3] 0 0 2 0 0 0",
        "l[2,3] 0 0 0 0 0 1",
    ),
    Case("ImageDecoder-20", "", "uint8[2] 1", "uint8[1,1,3] 0"),
    Case(
        "ImageDecoder-20",
        'pixel_format="Grayscale"',
        _encoded("RGB", (30, 90, 60), "PNG"),
        "uint8[1,2,1] 60",
        "uint8[1,2,1] 99",
    ),
    Case("ImageDecoder-20", "", _encoded("RGBA", (30, 90, 60, 0), "PNG"), "uint8[1,2,3] 0"),
    Case("ImageDecoder-20", "", _encoded("RGB", 0, "PNG", exif=_TURNED), "uint8[2,1,3] 0"),
    Case("ImageDecoder-20", "", _encoded("RGB", 0, "WEBP"), "uint8[1,2,3] 9"),
    # Sequences of tokens
    Case("RNN-14", 'hidden_size=1, activations=["Relu"]', f"{_RNN}; ; i[1] 1", "f[2,1,1,1] 1 7"),
    Case("RNN-14", 'hidden_size=1, activations=["Affine"]', _RNN, "f[2,1,1,1] 7"),
    Case(
        "RNN-14",
        'hidden_size=1, direction="bidirectional", activations=["Relu","LeakyRelu"], activation_alpha=[2.0,3.0]',
        "f[1,1,1] -1; f[2,1,1] 1; f[2,1,1] 0",
        "f[1,2,1,1] 0 -3",
        "f[1,2,1,1] 0 -4",
    ),
    Case("LSTM-14", _LINEAR + ", clip=5.0", _LSTM + "; ; ; ; f[1,1,1] 1", "f[1,1,1,1] 10", "f[1,1,1,1] 12"),
    Case("LSTM-14", _LINEAR + ", input_forget=1", _LSTM, "f[1,1,1] -8", "f[1,1,1] 8", output=2),
    Case("Attention-24", "", f"{_QKV}; bool[1] 1", "f[1,1,1,1] 3", "f[1,1,1,1] 4"),
    Case("Attention-24", "", f"{_QKV}; i[2] 1 0", "f[1,1,1,1] 2", "f[1,1,1,1] 4"),
    Case("Attention-24", "", "f[1,1,1,1] 0; f[1,1,2,1] 0; f[1,1,2,1] 2 nan; bool[2] 1 0", "f[1,1,1,1] 2"),
    Case(
        MS + "MultiHeadAttention-1",
        "num_heads=1, unidirectional=1",
        "f[1,1,1] 0; f[1,2,1] 0; f[1,2,1] 2 4",
        "f[1,1,1] 3",
        "f[1,1,1] 4",
    ),
    Case(MS + "MultiHeadAttention-1", "num_heads=1", "f[1,1,1] 0; f[1,2,1] 0; f[1,2,1] 2 4; ; i[1,2] 0", "f[1,1,1] 0"),
    Case(
        MS + "GroupQueryAttention-1",
        "num_heads=1, kv_num_heads=1, qk_output=1",
        "f[1,2,1] 1; f[1,2,1] 1; f[1,2,1] 1; ; ; i[1] 1; i[] 2",
        "f[1,1,2,2] 1 -inf 1 1",
        output=3,
    ),
    Case(
        MS + "QMoE-1",
        "expert_weight_bits=8",
        "f[1,1] 1; f[1,2] 1.0986123 0; uint8[2,1,1] 129; f[2,1] 1; ; uint8[2,1,1] 132; f[2,1] 1",
        "f[1,1] 4",
        "f[1,1] 2",
    ),
    Case(
        MS + "RotaryEmbedding-1",
        "num_heads=1, rotary_embedding_dim=2",
        "f[1,1,4] 1; l[1,1] 1; f[2,2] 1 2 3 4; f[2,2] 0",
        "f[1,1,4] 2 2 1 1",
        "f[1,1,4] 4 4 1 1",
    ),
    Case(
        MS + "QLinearAveragePool-1",
        'kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1',
        "uint8[1,1,3] 2 4 9; f[] 1; uint8[] 0; f[] 1; uint8[] 0",
        "uint8[1,1,2] 3 9",
        "uint8[1,1,2] 3 8",
    ),
    Case(
        MS + "QLinearAveragePool-1",
        'kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"',
        "uint8[1,1,3] 2 4 9; f[] 1; uint8[] 0; f[] 1; uint8[] 0",
        "uint8[1,1,1] 4",
        "uint8[1,1,1] 9",
    ),
    Case(MS + "MoE-1", "", "f[1,1] 1; f[1,2] nan 0; f[2,1,1] 1; ; f[2,1,1] 1", "f[1,1] 0"),
    Case(
        MS + "MoE-1",
        "use_sparse_mixer=1",
        "f[1,1] 1; f[1,2] 1.0986123 0; f[2,1,1] 1; ; f[2,1,1] 4",
        "f[1,1] 3",
        "f[1,1] 2",
    ),
    Case(
        MS + "GroupQueryAttention-1",
        "num_heads=1, kv_num_heads=1",
        "f[1,2,1] 1; f[1,2,1] 1; f[1,2,1] 1; ; ; i[1] 0; i[] 2",
        "f[1,2,1] 1 7",
        outputs=3,
    ),
    Case(
        MS + "GroupQueryAttention-1",
        "num_heads=1, kv_num_heads=1",
        "f[1,2,1] 1; f[1,2,1] 1; f[1,2,1] 1; ; ; i[1] 0; i[] 2",
        "f[1,1,2,1] 1 7",
        output=1,
        outputs=3,
    ),
    # Text
    Case("StringSplit-20", "maxsplit=0", "s[2] a |b", "s[2,1] a |b", "s[2,1] a |c", outputs=2),
    Case("StringSplit-20", 'delimiter=","', "s[2] |a,b", "l[2] 0 2", "l[2] 0 1", output=1),
    Case("StringSplit-20", "", "s[1] a\N{NO-BREAK SPACE}b", "s[1,2] a|b", "s[1,2] b|a", outputs=2),
    Case("StringNormalizer-10", 'case_change_action="UPPER"', "s[2] maß|a", "s[2] MASS|A", "s[2] MASS|a"),
    Case("StringNormalizer-10", "", "s[0]", "s[0]", "s[1] a"),
    Case(
        "TfIdfVectorizer-9",
        'mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, '
        "pool_int64s=[1,2], ngram_counts=[0], ngram_indexes=[0,0]",
        "l[2] 1 2",
        "f[1] 1",
    ),
    # Classical models
    Case(ML + "LabelEncoder-2", "keys_int64s=[1,1,2], values_int64s=[5,6,7]", "l[2] 1 2", "l[2] 5 7", "l[2] 5 6"),
    Case(
        ML + "CategoryMapper-1", 'cats_int64s=[1,1,2], cats_strings=["a","b","c"]', "l[2] 1 2", "s[2] a|c", "s[2] c|c"
    ),
    Case(ML + "OneHotEncoder-1", "cats_int64s=[1,1,2]", "l[1] 1", "f[1,3] 1 0 0", "f[1,3] 0 0 1"),
    Case(ML + "OneHotEncoder-1", "cats_int64s=[0]", "f[1] nan", "f[1,1] 1", "f[1,1] 2"),
    Case(ML + "ArrayFeatureExtractor-1", "", "l[2] 5 6; l[1] 1", "l[1] 6", "l[1] 5"),
    Case(ML + "CastMap-1", 'cast_to="TO_STRING"', "map f[2] 1.5 2", "s[1,2] 1.500000|2.0", "s[1,2] 1.5|3"),
    Case(ML + "DictVectorizer-1", "int64_vocabulary=[1,0]", "map f[2] 5 6", "f[2] 6 5", "f[2] 5 6"),
    Case(ML + "FeatureVectorizer-1", "inputdimensions=[2]", "f[1,1] 3", "f[1,1] 3", "f[1,2] 4 0"),
    Case(ML + "Normalizer-1", 'norm="MAX"', "f[1,3] 1 nan 2", "f[1,3] 0.5 nan 1", "f[1,3] 7 nan 1"),
    Case(
        ML + "LinearClassifier-1",
        "coefficients=[1.0], intercepts=[0.0], classlabels_ints=[0,1]",
        "f[1,1] 3",
        "f[1,2] -2 3",
        "f[1,2] -2 4",
        output=1,
    ),
    Case(
        ML + "LinearClassifier-1",
        "coefficients=[1.0,1.0], intercepts=[0.0,0.0], classlabels_ints=[0,1]",
        "f[1,1] nan",
        "l[1] 1",
        "l[1] 2",
        outputs=2,
    ),
    Case(ML + "LinearRegressor-1", 'coefficients=[1.0], post_transform="PROBIT"', "f[1,1] 3", "f[1,1] 7"),
    Case(
        ML + "LinearRegressor-1",
        'coefficients=[1.0,1.0], targets=2, post_transform="SOFTMAX_ZERO"',
        "f[1,1] 0",
        "f[1,2] 0.5",
        "f[1,2] 7",
    ),
    Case(
        ML + "LinearRegressor-1",
        'coefficients=[1e-8,1.0], targets=2, post_transform="SOFTMAX_ZERO"',
        "f[1,1] 1",
        "f[1,2] 0 1",
        "f[1,2] 0 7",
    ),
    Case(ML + "SVMClassifier-1", _SVM, "f[1,1] 1", "f[1,2] 2 -2", "f[1,2] 3 -2", output=1),
    Case(ML + "SVMClassifier-1", _SVM + ", prob_a=[1.0], prob_b=[0.0]", "f[1,1] 1", "l[1] 1", "l[1] 2", outputs=2),
    Case(
        ML + "SVMClassifier-1",
        _SVM + ", prob_a=[1.0], prob_b=[0.0]",
        "f[1,1] 1",
        "f[1,2] 0.11920292 0.88079708",
        "f[1,2] 0.5",
        output=1,
    ),
    Case(ML + "TreeEnsembleRegressor-3", _TARGETS + "n_targets=2, base_values=[1.0]", "f[1,1] 0", "f[1,2] 1 0"),
    Case(ML + "TreeEnsembleRegressor-3", _TARGETS + "n_targets=1", "l[1,1] 16777217", "f[1,1] 7"),
    Case(
        ML + "TreeEnsembleRegressor-3",
        _TARGETS + 'n_targets=2, base_values=[1.0,1.0], aggregate_function="MIN"',
        "f[1,1] 0",
        "f[1,2] 2 0",
    ),
    Case(
        ML + "TreeEnsembleClassifier-3",
        _CLASSES + "class_ids=[0,1], classlabels_int64s=[0,1,2]",
        "f[1,1] 0",
        "l[1] 0",
        "l[1] 7",
        outputs=2,
    ),
    Case(
        ML + "TreeEnsembleClassifier-3",
        _CLASSES + 'class_ids=[0,0], classlabels_int64s=[0,1], post_transform="SOFTMAX"',
        "f[1,1] 0",
        "f[1,2] 1 -1",
        "f[1,2] 7 -1",
        output=1,
    ),
]
CASES = [replace(case, operator=operator) for case in _GROUPED for operator in case.operator.split()]
