"""Checks of a framework's export to ONNX, and the interface for adding a framework."""

from lockstep.export.framework import Dim, DynamicAxes, Exported, Framework, Submodule
from lockstep.export.nesting import Inputs, leaves, map_leaves
from lockstep.export.registry import register_framework

__all__ = [
    "Dim",
    "DynamicAxes",
    "Exported",
    "Framework",
    "Inputs",
    "Submodule",
    "leaves",
    "map_leaves",
    "register_framework",
]
