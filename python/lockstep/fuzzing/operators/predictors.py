"""Linear models and support vector machines."""

from __future__ import annotations

from typing import Any

from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.operators._tables import ML, TRANSFORMS, class_labels, reals, row_count
from lockstep.fuzzing.registry import recipe


def _rows(b: Builder, features: int) -> Value:
    return b.tensor(b.type(), (row_count(b), features), 0.05, low=-2, high=2)


@recipe("LinearRegressor", "LinearClassifier", domain=ML)
def linear_model(b: Builder) -> None:
    features, transform = b.size(longest=129), b.maybe(b.pick(TRANSFORMS), 0.7)
    classifies = b.op == "LinearClassifier"
    scores = b.size(2 if classifies and transform == "PROBIT" else 1, 4, longest=17)
    # PROBIT takes scores between 0 and 1.
    reach, middle = (0.2 / features, 0.5) if transform == "PROBIT" else (1, 0)
    intercepts = reals(b, scores, middle - reach / 4, middle + reach / 4)
    attributes: dict[str, Any] = {
        "coefficients": reals(b, scores * features, -reach, reach),
        "intercepts": intercepts if middle or classifies else b.maybe(intercepts, 0.8),
        "post_transform": transform,
    }
    if not classifies:
        b.node(_rows(b, features), targets=b.maybe(scores, 1 if scores > 1 else 0.5), **attributes)
        return
    labels = class_labels(b, max(scores, 2), "classlabels_ints")
    b.node(_rows(b, features), outputs=2, multi_class=b.flag(), **labels, **attributes)


def _kernel(b: Builder, vectors: int, features: int) -> dict[str, Any]:
    return {
        "kernel_type": b.pick((None, "LINEAR", "POLY", "RBF", "SIGMOID")),
        "kernel_params": [b.real(0.2, 1) / features, b.real(-1, 1), b.integer(1, 4)],
        "support_vectors": reals(b, vectors * features),
    }


@recipe("SVMRegressor", domain=ML)
def svm_regressor(b: Builder) -> None:
    features, vectors, one_class = b.size(longest=33), b.size(longest=65), b.maybe(b.integer(0, 1), 0.4)
    linear = b.chance(0.2)
    b.node(
        _rows(b, features),
        coefficients=reals(b, features if linear else vectors),
        rho=reals(b, 1),
        one_class=one_class,
        post_transform=None if one_class else b.mostly(None, "NONE", "LOGISTIC", rate=0.3),
        **({} if linear else {"n_supports": vectors, **_kernel(b, vectors, features)}),
    )


@recipe("SVMClassifier", domain=ML)
def svm_classifier(b: Builder) -> None:
    features, classes = b.size(longest=33), b.integer(2, 5)
    counts, pairs = [b.size(1, 3, longest=17) for _ in range(classes)], classes * (classes - 1) // 2
    calibrated = b.chance(0.4)
    b.node(
        _rows(b, features),
        outputs=2,
        vectors_per_class=counts,
        coefficients=reals(b, (classes - 1) * sum(counts)),
        rho=reals(b, pairs),
        prob_a=reals(b, pairs, -2, -0.2) if calibrated else None,
        prob_b=reals(b, pairs) if calibrated else None,
        post_transform=b.mostly(None, *TRANSFORMS[:-1], rate=0.4),
        **class_labels(b, classes, "classlabels_ints"),
        **_kernel(b, sum(counts), features),
    )
