"""Ensembles of decision trees, in the old encoding by ids and the new one by positions."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.operators._tables import ML, TRANSFORMS, class_labels, reals, row_count
from lockstep.fuzzing.registry import recipe

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # In the order in which TreeEnsemble numbers them.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass
class _Node:
    """A leaf, unless it has children: the true one, then the false one."""

    feature: int = 0
    mode: str = "LEAF"
    threshold: float = 0.0
    tracks_missing: int = 0
    children: list[_Node] = field(default_factory=list)

    def walk(self) -> list[_Node]:
        return [self, *(node for child in self.children for node in child.walk())]


class _Forest:
    """Trees with their input. Both have values on a grid of halves, so that comparisons meet exact ties."""

    def __init__(self, b: Builder, modes: tuple[str, ...], *, stumps: bool) -> None:
        self.b = b
        self.element, self.features = b.type(), b.size(longest=33)
        self.modes = b.pick((modes[:1], (b.pick(modes),), modes))
        self.tracks_missing = b.chance()
        count = b.size(1, 4, long=0.06, longest=100)
        depth = b.integer(1, 3 if count > 4 else 6)
        self.trees = [self._grow(depth, stumps and b.chance(0.05)) for _ in range(count)]

    def _grow(self, depth: int, leaf: bool) -> _Node:
        b = self.b
        if leaf:
            return _Node()
        children = [self._grow(depth - 1, depth == 1 or b.chance(0.3)) for _ in range(2)]
        tracks = self.tracks_missing and b.chance()
        return _Node(b.integer(0, self.features - 1), b.pick(self.modes), b.integer(-4, 4) / 2, int(tracks), children)

    def input(self) -> Value:
        b = self.b
        x = b.rng.integers(-5, 6, (row_count(b), self.features)) / 2
        if elements.is_float(self.element) and b.chance(0.3):
            x[b.rng.random(x.shape) < 0.2] = math.nan
        return b.given(elements.array(x, self.element), 0.05)

    def weight(self, probabilities: bool) -> float:
        """Probabilities add up to less than 1, and PROBIT needs them."""
        return self.b.real(0.05, 0.9) / len(self.trees) if probabilities else self.b.real(-2, 2)


def _by_ids(b: Builder, forest: _Forest, prefix: str, targets: int, probabilities: bool, dense: bool) -> dict[str, Any]:
    nodes, votes = [], []
    for tree, root in enumerate(forest.trees):
        listed = root.walk()
        if b.chance(0.3):  # The root stays first.
            listed[1:] = b.shuffled(listed[1:])
        ids = {id(node): i for i, node in enumerate(listed)}
        for i, node in enumerate(listed):
            true, false = [ids[id(child)] for child in node.children] or (0, 0)
            mode = f"BRANCH_{node.mode}" if node.children else "LEAF"
            nodes.append((tree, i, node.feature, mode, node.threshold, true, false, node.tracks_missing))
            if not node.children:
                voted = range(targets) if dense else b.sample(range(targets), b.integer(1, targets))
                votes += [(tree, i, target, forest.weight(probabilities)) for target in voted]
    columns = ("treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids")
    names = [f"nodes_{name}" for name in (*columns, "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    attributes: dict[str, Any] = dict(zip(names, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))
    if not forest.tracks_missing and b.chance():
        del attributes["nodes_missing_value_tracks_true"]
    if b.chance(0.4):
        attributes["base_values"] = reals(b, targets, 0, 0.05) if probabilities else reals(b, targets)
    if b.version >= 3 and forest.element == elements.DOUBLE and b.chance():
        for name in ("nodes_values", f"{prefix}_weights", "base_values"):
            if name in attributes:
                attributes[f"{name}_as_tensor"] = np.array(attributes.pop(name), np.float64)
    return attributes


@recipe("TreeEnsembleRegressor", domain=ML, weight=2)
def tree_regressor(b: Builder) -> None:
    forest, targets = _Forest(b, _MODES[:-1], stumps=True), b.mostly(1, 2, 3, 5, rate=0.5)
    transform = b.maybe(b.pick(TRANSFORMS))
    probit = transform == "PROBIT"
    b.node(
        forest.input(),
        n_targets=targets,
        post_transform=transform,
        aggregate_function=b.maybe(b.pick(_AGGREGATES), 0.7),
        **_by_ids(b, forest, "target", targets, probit, probit or b.chance()),
    )


@recipe("TreeEnsembleClassifier", domain=ML, weight=2)
def tree_classifier(b: Builder) -> None:
    forest, classes = _Forest(b, _MODES[:-1], stumps=True), b.pick((2, 2, 3, 4, 9))
    # Converters give two classes a single score.
    scores = 1 if classes == 2 and b.chance() else classes
    transform = b.maybe(b.pick(("NONE", "LOGISTIC") if scores == 1 else TRANSFORMS))
    probit = transform == "PROBIT"
    b.node(
        forest.input(),
        outputs=2,
        post_transform=transform,
        **class_labels(b, classes, "classlabels_int64s"),
        **_by_ids(b, forest, "class", scores, probit or b.chance(0.3), probit or b.chance(0.7)),
    )


@recipe("TreeEnsemble", domain=ML, weight=2)
def tree_ensemble(b: Builder) -> None:
    forest, transform = _Forest(b, _MODES, stumps=False), b.maybe(b.pick(TRANSFORMS))
    targets = 1 if transform == "PROBIT" else b.integer(1, 4)
    everything = [node for root in forest.trees for node in root.walk()]
    nodes, leaves = [n for n in everything if n.children], [n for n in everything if not n.children]
    if b.chance(0.3):
        nodes, leaves = b.shuffled(nodes), b.shuffled(leaves)
    position = {id(node): i for listed in (nodes, leaves) for i, node in enumerate(listed)}
    sets = [[*b.sample(range(-2, 3), b.integer(1, 3)), math.nan] for node in nodes if node.mode == "MEMBER"]
    branches: dict[str, Any] = {}
    for side, name in enumerate(("true", "false")):
        branches[f"nodes_{name}nodeids"] = [position[id(node.children[side])] for node in nodes]
        branches[f"nodes_{name}leafs"] = [int(not node.children[side].children) for node in nodes]
    b.node(
        forest.input(),
        n_targets=targets,
        tree_roots=[position[id(root)] for root in forest.trees],
        nodes_featureids=[node.feature for node in nodes],
        nodes_modes=np.array([_MODES.index(node.mode) for node in nodes], np.uint8),
        nodes_splits=elements.array([node.threshold for node in nodes], forest.element),
        nodes_missing_value_tracks_true=[node.tracks_missing for node in nodes] if forest.tracks_missing else None,
        membership_values=elements.array(np.concatenate(sets), forest.element) if sets else None,
        leaf_targetids=b.integers(len(leaves), 0, targets - 1),
        leaf_weights=elements.array([forest.weight(transform == "PROBIT") for _ in leaves], forest.element),
        aggregate_function=b.maybe(b.integer(0, len(_AGGREGATES) - 1), 0.7),
        post_transform=TRANSFORMS.index(transform) if transform else None,
        **branches,
    )
