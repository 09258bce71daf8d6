"""Adds to a model the functions that it calls. Importing this imports onnx."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from onnx import FunctionProto, ModelProto, NodeProto

from lockstep import _core
from lockstep._model import protos
from lockstep.errors import LockstepError

# The operators of these domains, and of those below them, are kernels of a runtime and need no body.
_KERNEL_DOMAINS = ("ai.onnx", "com.microsoft", "org.pytorch.aten")

_Key = tuple[str, str, str]


class _Offer(NamedTuple):
    function: FunctionProto
    version: int  # Of its own domain, or 0 if it does not say.


def _key(domain: str, name: str, proto: FunctionProto | NodeProto) -> _Key:
    return domain, name, getattr(proto, "overload", "")


def _offer(source: Any) -> _Offer:
    function = source.to_function_proto() if hasattr(source, "to_function_proto") else source
    if not isinstance(function, FunctionProto):
        raise TypeError(f"a function must be a FunctionProto or have to_function_proto(), not {type(source).__name__}")
    imported = protos.opsets_of(function).get(function.domain, 0)
    return _Offer(function, getattr(getattr(source, "opset", None), "version", imported))


def _choose(offers: list[_Offer], opsets: Mapping[str, int]) -> _Offer | None:
    """The newest that is not too new for the model."""

    def standard(offer: _Offer) -> int:
        return protos.opsets_of(offer.function).get("", 0)

    def fits(offer: _Offer) -> bool:
        # A body may import a later opset than the model as long as none of its operators has changed in between.
        own = standard(offer)
        nodes = (node for node in protos.walk(offer.function.node) if node.domain == "")
        changed = any((protos.since_version(node, own) or 0) > opsets.get("", own) for node in nodes)
        return offer.version <= opsets.get(offer.function.domain, offer.version) and not changed

    def rank(offer: _Offer) -> tuple[int, int]:
        return offer.version, -abs(standard(offer) - opsets.get("", 0))

    return max(filter(fits, offers), key=rank, default=None)


def attach(model: ModelProto, functions: Iterable[Any], kernel_domains: Collection[str]) -> None:
    """Changes the model in place, or not at all if a function is missing."""
    offers: dict[_Key, list[_Offer]] = {}
    for offer in map(_offer, functions.values() if isinstance(functions, Mapping) else functions):
        offers.setdefault(_key(offer.function.domain, offer.function.name, offer.function), []).append(offer)
    present = {_key(function.domain, function.name, function): function for function in model.functions}
    opsets = protos.opsets_of(model)
    kernels = {(domain, name) for domain, name, _, _ in _core.operators()}
    exempt = tuple(f"{domain}." for domain in ("", *_KERNEL_DOMAINS, *kernel_domains))
    called: dict[_Key, FunctionProto] = {}  # Each after those that it calls, as onnx.reference needs them.
    seen: set[_Key] = set()
    missing: list[str] = []

    def visit(nodes: Iterable[NodeProto]) -> None:
        for node in protos.walk(nodes):
            key = _key(node.domain, node.op_type, node)
            if key in seen:
                continue
            seen.add(key)
            offer = _Offer(present[key], 0) if key in present else _choose(offers.get(key, []), opsets)
            if offer is not None:
                opsets.setdefault(node.domain, offer.version or 1)
                opsets.update(protos.opsets_of(offer.function) | opsets)
                visit(offer.function.node)
                called[key] = offer.function
            elif key in offers or not (f"{node.domain}.".startswith(exempt) or key[:2] in kernels):
                name = "::".join(filter(None, key))
                later = ", for which those given are too new" if key in offers else ""
                missing.append(f"{name} at opset {opsets.get(node.domain, 1)}{later}")

    visit(model.graph.node)
    if missing:
        raise LockstepError(f"the model calls functions that are missing: {'; '.join(missing)}")
    ordered = ModelProto(functions=(called | present).values()).functions
    del model.functions[:]
    model.functions.extend(ordered)
    for domain in sorted(opsets.keys() - protos.opsets_of(model).keys()):
        model.opset_import.add(domain=domain, version=opsets[domain])
    if ordered:  # Functions came with IR version 8, and overloads with 10.
        model.ir_version = max(model.ir_version, 10 if any(overload for _, _, overload in called) else 8)
