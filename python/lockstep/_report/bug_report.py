"""The script and the bug report that go beside a reproducer's test case.

These files leave the user's hands. Names and numbers in them come from the reproducer alone, which may be anonymised,
and never from the finding or the original model.
"""

from __future__ import annotations

import contextlib
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx.printer

from lockstep import _core
from lockstep._model import protos
from lockstep._process.values import NARROW_BITS
from lockstep._report import machine, text
from lockstep._report.results import Finding, NodeInfo, Reproducer
from lockstep._report.templating import TEMPLATES, fill
from lockstep._util import VERSION
from lockstep._util.text import counted, file_name, printable
from lockstep.runtimes import Runtime, RuntimeFailure
from lockstep.runtimes.catalog import split_interpreter

_LONGEST_LINE = 200
_MOST_LINES = 80
_MOST_ELEMENTS = 32
_MOST_OPERATORS_IN_TITLE = 6

# For each kind of type, the message that a test case stores it in, and the function that reads that.
_READERS = {
    "tensor_type": ("TensorProto", "to_array"),
    "sequence_type": ("SequenceProto", "to_list"),
    "map_type": ("MapProto", "to_dict"),
    "optional_type": ("OptionalProto", "to_optional"),
}
_FAILURES = {"refused": "refuses", "crashed": "crashes on", "hung": "hangs on"}
_RUN_TO_FILL_IN = """\
def run(model_path, feeds):
    # The runtime was a function or an object that a script cannot import. Call it here.
    print("repro.py: fill in run(), which returns the model's outputs in order", file=sys.stderr)
    sys.exit(2)
"""
_TURNS_TO_FILL_IN = """\
def run_in_turn(model_path, sets):
    # The runtime was a function or an object that a script cannot import. Run one session of it on each set here.
    print("repro.py: fill in run_in_turn(), which returns the model's outputs for each set", file=sys.stderr)
    sys.exit(2)
"""
_LOSSES = {"lost-input": "loses an input of", "lost-size": "fixes an open size of"}
_LOSS_TEST = """\
def run(model_path, feeds):
    model = onnx.load(model_path)
    name = model.graph.input[{position}].name
    before = state_of(name, model.graph)
{call}
    after = state_of(name, copy.graph)
    print(f"the input {{name!r}} was {{before}}, and in the copy is {{after}}")
    sys.exit(after != before)


def state_of(name, graph):
    for each in graph.input:
        if each.name == name:
            sizes = each.type.tensor_type.shape.dim
            state = f"open in the axes {{[axis for axis, size in enumerate(sizes) if not size.HasField('dim_value')]}}"
            has_default = any(weight.name == name for weight in graph.initializer)
            return "ignored" if has_default and not reads(name, graph) else state
    return "absent"


def reads(name, graph):
    bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    names = [each for node in graph.node for each in node.input] + [output.name for output in graph.output]
    return name in names or any(reads(name, body) for body in bodies)
"""


def render(finding: Finding, small: Reproducer, runtime: Runtime) -> dict[str, str]:
    """The contents of each file, by its name."""
    model = onnx.load_from_string(small.model.serialize())
    title = _title(finding, model, runtime)
    return {
        "repro.py": _script(title, finding, small, model, runtime),
        "report.md": _bug_report(title, finding, small, model, runtime),
    }


def knows_outputs(small: Reproducer) -> bool:
    """Not so if the oracle lacks an operator. Then the case can only show whether the runtime runs it."""
    declared = _core.declared_types(small.model, outputs=True)
    named = zip(small.model.output_names, small.outputs, strict=True)
    return all(value is not None or declared[name].kind == "optional" for name, value in named)


def blamed_operators(finding: Finding, small: Reproducer) -> list[str]:
    """Those of the finding that the reproducer has under the same name, or else all of its main graph's."""
    model = onnx.load_from_string(small.model.serialize())
    kept = [node.op_type for node in _kept_nodes(finding, model)] or [str(node.op_type) for node in model.graph.node]
    return list(dict.fromkeys(kept))


def _kept_nodes(finding: Finding, model: onnx.ModelProto) -> list[NodeInfo]:
    operators = set()
    waiting = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while waiting:
        node = waiting.pop()
        operators.add((node.domain, node.op_type))
        waiting += [inner for graph in protos.subgraphs(node) for inner in graph.node]
    return [node for node in finding.details if (node.domain, node.op_type) in operators]


def _public_name(runtime: Runtime) -> str:
    """The runtime and its version, without any folder of the user's, and safe in source code and in Markdown."""
    version = "" if runtime.version() == "unknown" else f" {runtime.version()}"
    name = re.sub(r"(?s)^command:.*/", "command:", split_interpreter(runtime.name)[0])
    return re.sub(r"[^\w:.+ -]", "", name + version)


def _title(finding: Finding, model: onnx.ModelProto, runtime: Runtime) -> str:
    operators = list(dict.fromkeys(file_name(str(node.op_type)) for node in model.graph.node))
    subject = " + ".join(operators) if 0 < len(operators) <= _MOST_OPERATORS_IN_TITLE else "this model"
    if finding.failure:
        return f"{_public_name(runtime)} {_FAILURES[finding.failure]} {subject}"
    if finding.kind in _LOSSES:
        return f"{_public_name(runtime)} {_LOSSES[finding.kind]} {subject}"
    when = " when it optimises" if finding.cause == "optimizer" else ""
    when = " after other inputs" if finding.kind == "history" else when
    return f"{_public_name(runtime)} gets {subject} wrong{when}"


def _script(title: str, finding: Finding, small: Reproducer, model: onnx.ModelProto, runtime: Runtime) -> str:
    types = {array.dtype.name for array in _arrays([*small.inputs.values(), *small.outputs])}
    source_of = runtime.narrow_repro_source if types & NARROW_BITS.keys() else runtime.repro_source
    source = source_of(optimize=small.optimize) or _RUN_TO_FILL_IN
    if small.earlier:
        source = runtime.session_repro_source() or _TURNS_TO_FILL_IN
    if finding.kind in _LOSSES:
        position = small.model.input_names.index(small.evidence.tensor or "")
        source = _LOSS_TEST.format(position=position, call=textwrap.indent(runtime.workaround(None, ()), "    "))
    # A test case stores the required inputs first, and then the defaults that are overridden.
    inputs = {info.name: info for info in model.graph.input}
    fed = [inputs[name] for name in small.model.required_input_names if name in inputs]
    fed += [info for name, info in inputs.items() if name in small.inputs and info not in fed]
    files = {
        f"{role}_{index}.pb": _READERS.get(info.type.WhichOneof("value") or "", _READERS["tensor_type"])
        for role, infos in [("input", fed), ("output", list(model.graph.output))]
        for index, info in enumerate(infos)
    }
    return fill(
        TEMPLATES / "repro.py.jinja",
        title=f"{title}.",
        failure=finding.failure,
        run_source=source.strip(),
        earlier=len(small.earlier),
        tolerances=[_literal(tolerance) for tolerance in small.tolerances] if knows_outputs(small) else [],
        finer=_finer_tolerance(small),
        files=files,
        only_tensors=set(files.values()) <= {_READERS["tensor_type"]},
        has_strings="object" in types or any(isinstance(output, (list, dict)) for output in small.outputs),
    )


def _arrays(values: Iterable[Any]) -> Iterator[np.ndarray[Any, Any]]:
    for value in values:
        if isinstance(value, list):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value


def _literal(number: float) -> str:
    return repr(float(f"{number:.3g}")) if math.isfinite(number) else "np.inf"


def _finer_tolerance(small: Reproducer) -> dict[str, Any] | None:
    """One tolerance for a whole tensor can hide a fault in a small element, which then needs its own."""
    worst, names = small.evidence.worst, small.model.output_names
    if worst is None or small.evidence.tensor not in names:
        return None
    output = names.index(small.evidence.tensor)
    if not isinstance(small.outputs[output], np.ndarray):
        return None
    # An error that is not finite is a NaN or an infinity out of place, which any finite tolerance catches.
    between = (worst.error + worst.bound) / 2
    if not between < small.tolerances[output]:
        return None
    return {"output": output, "index": tuple(worst.index), "tolerance": _literal(between)}


def _bug_report(title: str, finding: Finding, small: Reproducer, model: onnx.ModelProto, runtime: Runtime) -> str:
    versions = [
        ("Runtime", _public_name(runtime)),
        *_operator_versions(finding, model),
        *runtime.environment().items(),
        *machine.describe().items(),
        ("Found by", f"Lockstep {VERSION}"),
    ]
    workaround = ""
    if finding.rewrites:
        with contextlib.suppress(RuntimeFailure):
            workaround = runtime.workaround(None, finding.rewrites)
    inputs = [f"{name} = {_values(value)}" for name, value in small.inputs.items()]
    return fill(
        TEMPLATES / "report.md.jinja",
        title=title,
        finding=finding,
        small=small,
        knows_outputs=knows_outputs(small),
        can_disable_optimization=runtime.can_disable_optimization,
        what_happens=_fenced(_what_happens(finding, small)),
        model=_fenced(line[:_LONGEST_LINE] for line in _model_text(model).splitlines()),
        inputs=inputs and _fenced(inputs),
        original_values=_fenced(small.original_values),
        workaround=workaround and _fenced(workaround.splitlines(), "python"),
        versions=[(name, re.sub(r"[^\w:.,+()/ -]", "", value)) for name, value in versions],
    )


def _what_happens(finding: Finding, small: Reproducer) -> list[str]:
    evidence = small.evidence
    lines = [small.reason] if small.reason else []
    if evidence.out:
        lines.append(f"{evidence.out:,} of {counted(evidence.total, 'element')} out of bounds")
    lines += text.evidence_lines(evidence)
    if finding.verdict != "failed":
        outputs = zip(small.model.output_names, small.outputs, strict=True)
        lines += [f"right {name} = {_values(value)}" for name, value in outputs]
    return lines or [f"the runtime {finding.failure}"]


def _operator_versions(finding: Finding, model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    opsets = {opset.domain or "ai.onnx": opset.version for opset in model.opset_import}
    operators = {
        f"{node.op_type}-{node.version} ({node.domain or 'ai.onnx'})": None
        for node in _kept_nodes(finding, model)
        if node.version
    }
    if operators:
        yield "Operator versions", ", ".join(operators)
    yield "Opsets", ", ".join(f"{domain} {version}" for domain, version in opsets.items())


def _values(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return " ".join(str(value).split())[:_LONGEST_LINE]
    shown = ", ".join(repr(item) if isinstance(item, str) else str(item) for item in value.flat[:_MOST_ELEMENTS])
    more = ", ..." if value.size > _MOST_ELEMENTS else ""
    return f"{'string' if value.dtype == object else value.dtype.name}{list(value.shape)} {{{shown}{more}}}"


def _model_text(model: onnx.ModelProto) -> str:
    """ONNX's own text form, less the values of large weights."""
    brief = onnx.ModelProto()
    brief.CopyFrom(model)
    for weight in brief.graph.initializer:
        if math.prod(weight.dims) > _MOST_ELEMENTS:
            weight.ClearField("raw_data")
    try:
        # The printer puts every weight on the line of the graph's signature.
        return re.sub(r"\}, (?=\w+(\[[\d,]*\])? )", "},\n    ", onnx.printer.to_text(brief))
    except UnicodeDecodeError:
        return "(A name is not UTF-8. See model.onnx.)"


def _fenced(lines: Iterable[str], language: str = "text") -> str:
    """A code block that nothing inside it can close."""
    shown = [printable(line) for line in lines]
    body = "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"
