"""The recipes, and the opsets that they are asked for."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from onnx import defs

from lockstep import _core
from lockstep.fuzzing.builder import Builder, schema_of

Build: TypeAlias = Callable[[Builder], None]

# Runtimes refuse opsets before 7, and take months to accept a new one. The others are drawn, but seldom.
_USUAL_OPSETS = {"": range(7, 29), "ai.onnx.ml": range(1, 6)}
_UNUSUAL = 0.04

MICROSOFT = "com.microsoft"
# Listed, since a recipe's name must not depend on the installed onnx.
_NAMESAKES = {
    "Attention", "CausalConvWithState", "DequantizeLinear", "Gelu", "LinearAttention", "QLinearConv", "QuantizeLinear",
    "RotaryEmbedding",
}  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """A way to make models."""

    name: str
    """The operator, or the pattern."""
    kind: str
    build: Build
    domain: str = ""
    since: int = 1
    weight: float = 1.0
    opset: int | None = None
    """For an operator outside the standard, the only one that is drawn."""
    like: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        """What `--only` knows it by. Outside the standard, that is its domain too, and its name after the domain."""
        if self.opset is None or not self.domain:
            return (self.name, self.kind)
        return (self.name, self.kind, self.domain, f"{self.domain}.{self.op}")

    @property
    def op(self) -> str:
        return self.name.rpartition(".")[2] if self.kind == "operators" else ""

    def start(self, seed: str) -> Builder:
        """A builder with its opsets drawn."""
        b = Builder(seed, self.op, self.domain, self.like)
        if self.opset is not None:
            b.opsets[self.domain] = self.opset
        elif self.kind == "operators":
            b.opsets[self.domain] = b.weighted(_opset_weights(self.name, self.domain, self.since))
        usual = _USUAL_OPSETS[""]
        b.opsets.setdefault("", b.integer(max(13, self.since) if b.chance(0.9) else max(11, self.since), usual[-1]))
        b.opsets[""] = min(b.opsets[""], _newest(""))
        return b


_recipes: list[Recipe] = []


def recipe(*ops: str, domain: str = "", since: int = 1, weight: float = 1.0) -> Callable[[Build], Build]:
    """Registers a function that builds a model around any of these operators, in their versions from `since` on."""

    def register(build: Build) -> Build:
        # The installed onnx may be older than an operator.
        known = [op for op in ops if _opset_weights(op, domain, since)]
        _recipes.extend(Recipe(op, "operators", build, domain, since, weight) for op in known)
        return build

    return register


def contrib(
    *ops: str, domain: str = MICROSOFT, opset: int = 1, like: str = "", weight: float = 0.5
) -> Callable[[Build], Build]:
    """The same for ONNX Runtime's own operators. They have no schema here, so the recipe states their types.

    One that has a namesake in the standard goes by its full name. `like` is as in `Builder`.
    """

    def register(build: Build) -> Build:
        for op in ops:
            name = f"{domain}.{op}" if domain and (domain != MICROSOFT or op in _NAMESAKES) else op
            _recipes.append(Recipe(name, "operators", build, domain, weight=weight, opset=opset, like=like))
        return build

    return register


def pattern(*, since: int = 11, weight: float = 1.0) -> Callable[[Build], Build]:
    """Registers a function that builds a small graph, under its own name, for opsets from `since` on."""

    def register(build: Build) -> Build:
        if since <= _newest(""):
            _recipes.append(Recipe(build.__name__, "patterns", build, "", since, weight))
        return build

    return register


@functools.cache
def recipes() -> tuple[Recipe, ...]:
    """Every recipe, in an order that does not depend on that of the imports."""
    for kind in ("operators", "patterns"):
        package = importlib.import_module(f"lockstep.fuzzing.{kind}")
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                importlib.import_module(f"{package.__name__}.{module.name}")
    return tuple(sorted(_recipes, key=lambda r: (r.kind, r.name, r.domain, r.build.__module__, r.build.__name__)))


@functools.cache
def _newest(domain: str) -> int:
    return min(_core.newest_opset(domain), int(defs.C.schema_version_map().get(domain, (0, 0))[1]))


@functools.cache
def _opset_weights(op: str, domain: str, since: int) -> dict[int, float]:
    """Each version of the operator has an equal share, but the newest usual one has three."""
    versions: dict[int, list[int]] = {}
    for opset in range(since, _newest(domain) + 1):
        if schema := schema_of(op, opset, domain):
            versions.setdefault(schema.since_version, []).append(opset)
    usual = _USUAL_OPSETS.get(domain, range(1, 2))
    weights = {}
    for opsets in versions.values():
        share = (3 if usual[-1] in opsets else 1) / max(1, sum(opset in usual for opset in opsets))
        weights.update({opset: share if opset in usual else _UNUSUAL / len(opsets) for opset in opsets})
    return weights
