"""Checks of a framework's export to ONNX, and the interface for adding a framework."""

from lockstep._inputs.nesting import Inputs, leaves, map_leaves
from lockstep.export.checking import TrainingModeWarning, check_export
from lockstep.export.framework import Dim, DynamicAxes, Exported, Framework, Submodule
from lockstep.export.registry import register_framework
from lockstep.export.report import ExportFinding, ExportReport, Layer, OpsetResult
from lockstep.export.tracing import Trace, TracedValue

__all__ = [
    "Dim",
    "DynamicAxes",
    "ExportFinding",
    "ExportReport",
    "Exported",
    "Framework",
    "Inputs",
    "Layer",
    "OpsetResult",
    "Submodule",
    "Trace",
    "TracedValue",
    "TrainingModeWarning",
    "check_export",
    "leaves",
    "map_leaves",
    "register_framework",
]
