"""The operators of ai.onnx.ml that prepare features and present results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import helper

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value, tensor_type
from lockstep.fuzzing.elements import DOUBLE, FLOAT, INT64, STRING
from lockstep.fuzzing.operators._tables import ML, class_labels, reals, row_count
from lockstep.fuzzing.registry import recipe

_LISTS = {STRING: "string", INT64: "int64", FLOAT: "float"}  # The types that attributes can list.


def _table(b: Builder) -> Shape:
    features = b.size(longest=65)
    return b.mostly((row_count(b), features), (features,))


def _keys(b: Builder, element: int) -> tuple[Array, Value]:
    """Distinct keys, and an input that holds some of them and some others."""
    count, shape = b.size(longest=33), b.shape((1, 3), most=200)
    known = b.values(element, (count + 2,), distinct=True)
    return known[:count], b.given(known[b.rng.integers(0, count + 2, shape)])


@recipe("Scaler", domain=ML)
def scaler(b: Builder) -> None:
    shape = _table(b)
    count = b.mostly(shape[-1], 1, rate=0.3)
    b.node(b.tensor(b.type(), shape), offset=reals(b, count, -3, 3), scale=reals(b, count, -3, 3))


@recipe("Normalizer", domain=ML)
def normalizer(b: Builder) -> None:
    x = b.values(b.type(), _table(b), nonzero=True, positive=b.chance(0.3))
    if x.ndim == 2 and b.chance(0.2):
        x[0] = 0
    b.node(b.given(x), norm=b.pick((None, "MAX", "L1", "L2")))


@recipe("Binarizer", domain=ML)
def binarizer(b: Builder) -> None:
    b.node(b.tensor(b.type(), b.shape((1, 3)), whole=b.chance()), threshold=b.maybe(b.integer(-4, 4) / 2))


@recipe("Imputer", domain=ML)
def imputer(b: Builder) -> None:
    element, shape = b.type(), b.mostly(_table(b), b.shape(3, empty=0, most=100))
    x, count = b.values(element, shape, whole=True, low=-3, high=3), b.pick((1, shape[-1]))
    if elements.is_integer(element):
        b.node(
            b.given(x), replaced_value_int64=b.maybe(b.integer(-2, 2)), imputed_value_int64s=b.integers(count, 4, 99)
        )
        return
    missing = b.pick((None, -1.0, math.nan))
    x[b.rng.random(shape) < 0.3] = missing or 0
    b.node(b.given(x), replaced_value_float=missing, imputed_value_floats=reals(b, count, 4, 9))


@recipe("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(b: Builder) -> None:
    shape = b.shape((1, 3), empty=0)
    b.node(b.tensor(b.type(), shape), b.given(b.indices((b.size(longest=17),), shape[-1], negative=False), 0.7))


@recipe("FeatureVectorizer", domain=ML)
def feature_vectorizer(b: Builder) -> None:
    element, rows, widths = b.type(), b.mostly((b.integer(1, 5),), ()), b.integers(b.integer(1, 4), 1, 5)
    b.node(*(b.tensor(element, (*rows, width)) for width in widths), inputdimensions=widths)


@recipe("OneHotEncoder", domain=ML)
def one_hot_encoder(b: Builder) -> None:
    element = b.type()
    keys, x = _keys(b, STRING if element == STRING else INT64)
    if element in (STRING, INT64):
        b.node(x, zeros=b.maybe(1), **{f"cats_{_LISTS[element]}s": keys.tolist()})
        return
    b.node(b.tensor(element, x.shape, low=-5, high=5, off_grid=1), cats_int64s=keys.tolist())


@recipe("CategoryMapper", domain=ML)
def category_mapper(b: Builder) -> None:
    source = b.pick((STRING, INT64))
    target = INT64 if source == STRING else STRING
    keys, x = _keys(b, source)
    lists = {source: keys.tolist(), target: b.values(target, keys.shape, distinct=True).tolist()}
    default = {"default_int64": b.integer(-9, 9)} if target == INT64 else {"default_string": "other"}
    b.node(x, cats_strings=lists[STRING], cats_int64s=lists[INT64], **default)


@recipe("LabelEncoder", domain=ML, weight=2)
def label_encoder(b: Builder) -> None:
    source, target = b.pick(b.types("T1")), b.pick(b.types("T2"))
    keys, x = _keys(b, source if b.version > 1 else STRING)
    if b.version == 1:
        if source == STRING:
            b.node(x, classes_strings=keys.tolist(), default_int64=b.integer(-9, -1))
        else:
            indices = b.tensor(INT64, x.shape, low=0, high=len(keys) + 1)
            b.node(indices, classes_strings=keys.tolist(), default_string="other")
        return
    if b.version >= 4 and b.chance(0.2):  # The last of equal keys counts.
        keys = np.append(keys, keys[:1])
    attributes: dict[str, Any] = {}
    for role, element, array in (("keys", source, keys), ("values", target, b.values(target, keys.shape))):
        as_tensor = element not in _LISTS or (b.version >= 4 and b.chance(0.3))
        attributes[f"{role}_tensor" if as_tensor else f"{role}_{_LISTS[element]}s"] = (
            array if as_tensor else array.tolist()
        )
    if b.chance(0.7):
        default = b.values(target, (1,))
        as_tensor = "values_tensor" in attributes
        attributes["default_tensor" if as_tensor else f"default_{_LISTS[target]}"] = (
            default if as_tensor else default.item()
        )
    b.node(x, **attributes)


def _map(b: Builder, keys: Array, element: int, values: Array) -> Value:
    declared = helper.make_map_type_proto(elements.element_of(keys.dtype), tensor_type(element, ()))
    return b.input(dict(zip(keys.tolist(), values.tolist(), strict=True)), declared)


@recipe("DictVectorizer", domain=ML, weight=0.5)
def dict_vectorizer(b: Builder) -> None:
    key = b.pick((STRING, INT64))
    element = b.mostly(FLOAT, DOUBLE, INT64 if key == STRING else STRING, rate=0.4)
    vocabulary = b.values(key, (b.size(longest=33),), distinct=True)
    keys = b.rng.permutation(vocabulary)[: b.integer(1, len(vocabulary))]
    x = _map(b, keys, element, b.values(element, keys.shape))
    b.node(x, **{f"{_LISTS[key]}_vocabulary": vocabulary.tolist()})


@recipe("CastMap", domain=ML, weight=0.5)
def cast_map(b: Builder) -> None:
    size, sparse = b.integer(1, 8), b.chance()
    keys = b.rng.permutation(size)[: b.integer(1, size)]
    b.node(
        _map(b, keys, FLOAT, b.values(FLOAT, keys.shape, off_grid=1)),
        cast_to=b.pick((None, "TO_FLOAT", "TO_INT64")),
        map_form="SPARSE" if sparse else b.maybe("DENSE"),
        max_map=size if sparse else None,
    )


@recipe("ZipMap", domain=ML, weight=0.5)
def zip_map(b: Builder) -> None:
    classes = b.size(longest=17)
    b.node(b.tensor(FLOAT, (b.integer(1, 4), classes)), **class_labels(b, classes, "classlabels_int64s"))
