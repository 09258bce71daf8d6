"""Normalisations, Softmax and its kin, Dropout and the losses."""

from __future__ import annotations

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.registry import recipe


def _epsilon(b: Builder) -> float | None:
    return b.pick((None, None, 1e-6, 1e-3, 0.1, 1.0))


def _spread(b: Builder, element: int, shape: Shape) -> Value:
    """Values with a variance that is well away from zero, and now and then with a mean that is too."""
    low = b.mostly(-3, 1, -8)
    return b.tensor(element, shape, 0.05, low=low, high=low + 6, distinct=True)


def _images(b: Builder, channels: int, least_rank: int = 1) -> Shape:
    return (b.integer(1, 3), channels, *b.shape((least_rank, 3), low=b.mostly(2, 1), empty=0, most=300))


@recipe("BatchNormalization", weight=2)
def batch_normalization(b: Builder) -> None:
    element = b.type("T")
    shape = _images(b, b.size(longest=33), 0)
    training = b.version >= 14 and b.chance(0.3)
    spatial = b.flag() if b.version == 7 else None
    features = shape[1:] if spatial == 0 else shape[1:2]
    affine = b.type("T1") if b.version >= 15 and b.chance(0.15) else element
    statistics = b.type("T2" if b.version >= 15 else "U") if b.version >= 14 and b.chance(0.15) else element
    b.node(
        _spread(b, element, shape),
        b.weights(affine, features),
        b.weights(affine, features),
        b.weights(statistics, features),
        b.weights(statistics, features, positive=True),
        outputs=3 if training else 1,
        epsilon=_epsilon(b),
        momentum=b.maybe(b.real(0, 1)),
        spatial=spatial,
        training_mode=1 if training else b.maybe(0, 0.2 * b.has("training_mode")),
        is_test=1 if b.has("is_test") else None,
        consumed_inputs=[0, 0, 0, 1, 1] if b.has("consumed_inputs") else None,
    )


@recipe("InstanceNormalization", "GroupNormalization")
def group_normalization(b: Builder) -> None:
    element, groups = b.type("T"), b.size(1, 4, longest=17)
    grouped = b.has("num_groups")
    channels = groups * (b.integer(1, 4) if grouped else 1)
    shape = (b.integer(1, 3), channels, 3, 4) if b.version == 1 else _images(b, channels, 1 - grouped)
    b.node(
        _spread(b, element, shape),
        b.weights(element, (channels,)),
        b.weights(element, (channels,)),
        epsilon=_epsilon(b),
        num_groups=groups if grouped else None,
        stash_type=b.maybe(b.pick((elements.FLOAT, elements.DOUBLE)), 0.3 * b.has("stash_type")),
    )


@recipe("LayerNormalization", "RMSNormalization", weight=2)
def layer_normalization(b: Builder) -> None:
    element, shape = b.type("T"), b.shape((1, 4), low=b.mostly(2, 1), empty=0)
    axis = b.maybe(b.axis(len(shape)), 0.7)
    normalized = shape[-1 if axis is None else axis :]
    centres = b.op == "LayerNormalization"

    def parameter() -> Value:
        # RMSNormalization's scale broadcasts to the normalised axes, and LayerNormalization's to the whole input.
        return b.weights(element, b.mostly(normalized, b.narrower(normalized), b.narrower(shape if centres else ())))

    b.node(
        _spread(b, element, shape),
        parameter(),
        parameter() if centres and b.chance(0.6) else None,
        outputs=[True, centres and b.chance(0.3), centres and b.chance(0.3)],
        axis=axis,
        epsilon=_epsilon(b),
        stash_type=b.maybe(b.mostly(elements.FLOAT, elements.BFLOAT16 if centres else elements.DOUBLE), 0.3),
    )


@recipe("LpNormalization")
def lp_normalization(b: Builder) -> None:
    shape = b.shape((1, 4))
    axis = b.maybe(b.axis(len(shape)), 0.8)
    b.node(b.tensor(b.type("T"), shape, nonzero=True), axis=axis, p=b.pick((None, 1, 2)))


@recipe("MeanVarianceNormalization")
def mean_variance_normalization(b: Builder) -> None:
    shape = b.shape((1, 5), low=2, empty=0, most=600)
    # Before opset 29 the function that defines it is well typed only for float32, and with the axes stated.
    element = b.type("T") if b.version >= 29 else elements.FLOAT
    axes = [0, 2, 3] if len(shape) >= 4 and b.chance() else b.axes(len(shape))
    b.node(_spread(b, element, shape), axes=axes, epsilon=_epsilon(b) if b.has("epsilon") else None)


@recipe("LRN")
def lrn(b: Builder) -> None:
    image = b.shape(b.mostly(2, 1, 3), empty=0, most=64)
    b.node(
        b.tensor(b.type("T"), (b.integer(1, 3), b.size(1, 8, longest=33), *image)),
        size=b.mostly(b.pick((1, 3, 5, 7)), 2, 4),
        alpha=b.maybe(b.real(0.01, 2), 0.8),
        beta=b.pick((None, 0.5, 1.0, b.real(0.1, 2))),
        bias=b.maybe(b.real(0.5, 3)),
    )


@recipe("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder) -> None:
    shape = b.shape((1, 4))
    # Far from zero, an exponential overflows or vanishes unless the largest value is taken off first.
    low, high = b.mostly((-3, 3), (-30, 30), (100, 106), (-206, -200))
    x = b.tensor(b.type("T"), shape, low=low, high=high, whole=b.op == "Hardmax" and b.chance())
    has_default = b.version >= 13 or len(shape) > 1
    b.node(x, axis=None if has_default and b.chance(0.3) else b.axis(len(shape)))


@recipe("Dropout")
def dropout(b: Builder) -> None:
    x = b.tensor(b.type("T"), b.shape(), nonzero=True)
    ratio = b.pick((0.0, 0.25, 0.5, 0.75))
    if b.version < 12:
        masks = b.version >= 10 and b.chance(0.3)
        b.node(x, outputs=1 + masks, ratio=b.maybe(ratio), is_test=1 if b.has("is_test") else None)
        return
    b.node(
        x,
        b.scalar(ratio, b.type("T1")) if b.chance(0.7) else None,
        b.scalar(b.chance(0.4), elements.BOOL) if b.chance(0.6) else None,
        outputs=b.integer(1, 2),
        seed=b.maybe(b.integer(0, 1000)),
    )


@recipe("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(b: Builder) -> None:
    element, batch, classes = b.type("T"), b.integer(1, 5), b.size(longest=65)
    rest = b.shape((0, 3), empty=0, most=40) if b.chance(0.6) else ()
    targets = b.indices((batch, *rest), classes, negative=False, element=b.type("Tind"))
    ignored = b.maybe(b.pick((-1, -100, classes, b.integer(0, classes - 1))))
    if ignored is not None:
        targets[b.rng.random(targets.shape) < 0.3] = ignored
        targets.flat[0] = (ignored + 1) % classes  # A mean needs one sample.
    b.node(
        b.tensor(element, (batch, classes, *rest)),
        b.given(targets),
        b.weights(element, (classes,), positive=True) if b.chance() else None,
        outputs=b.integer(1, len(b.schema.outputs)),
        ignore_index=ignored,
        reduction=b.pick((None, "none", "sum", "mean")),
    )
