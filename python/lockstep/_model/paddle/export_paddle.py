"""Runs paddle2onnx on request, in any environment that has it.

paddle2onnx aborts its process when it cannot convert a model, and importing it takes seconds. So this process only
imports it, and forks for each export. A request is the arguments of `export` as JSON, and the answer is the
child's exit status. The child leaves `model.onnx` and `log` in the request's folder.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import tempfile
from typing import Any

from lockstep._process import system
from lockstep._process.remote import serve_function

TIMEOUT = 1800


def translatable(program: bytes, shapes: dict[str, list[int]]) -> bytes:
    """A .pdmodel program that means the same, without what misleads its translation to PIR in paddle2onnx."""
    from paddle.base import core

    description = core.ProgramDesc(program)
    blocks = [description.block(i) for i in range(description.num_blocks())]
    ops = [op for block in blocks for op in ops_of(block)]
    for op in ops:
        add_default_attributes(op)
    infer_shapes(blocks[0], shapes)
    drop_unread_inputs(blocks[0], {name for op in ops for name in op.input_arg_names()})
    return bytes(description.serialize_to_string())


def ops_of(block: Any) -> list[Any]:
    return [block.op(i) for i in range(block.op_size())]


def infer_shapes(block: Any, shapes: dict[str, list[int]]) -> None:
    """The exporter trusts the saved shapes, but Paddle used to give the shape [1] to what is now a scalar."""
    for name, sizes in shapes.items():
        block.find_var(name.encode()).set_shape(sizes)
    for op in ops_of(block):
        if op.type() not in ("feed", "fetch") and not op.has_attr("sub_block"):
            # Some operators can tell their shapes only when they run. The saved ones then stand.
            with contextlib.suppress(Exception):
                op.infer_shape(block)


def add_default_attributes(op: Any) -> None:
    """Adds those that the operator has gained since it was saved. Paddle's executor assumes them too."""
    from paddle.base import core

    for name, value in core.get_op_attrs_default_value(op.type().encode()).items():
        # Python cannot tell Paddle the element type of an empty list.
        if not op.has_attr(name) and value not in (None, []):
            op._set_attr(name, value)


def drop_unread_inputs(block: Any, read: set[str]) -> None:
    for i in reversed(range(block.op_size())):
        if block.op(i).type() == "feed" and block.op(i).output("Out")[0] not in read:
            block._remove_op(i, i + 1)
    feeds = [op for op in ops_of(block) if op.type() == "feed"]
    for column, op in enumerate(sorted(feeds, key=lambda op: op.attr("col"))):
        op._set_attr("col", column)


def check_complete(params: str) -> None:
    """Paddle and paddle2onnx both read past the end of a file of parameters, and carry on with what they get."""
    from paddle.base import core
    from paddle.base.proto import framework_pb2

    size = os.path.getsize(params)
    with open(params, "rb") as file:

        def number(width: int) -> int:
            return int.from_bytes(file.read(skippable(width)), "little")

        def skippable(count: int) -> int:
            if not 0 <= count <= size - file.tell():
                raise ValueError(f"{params} is cut short, or holds no parameters")
            return count

        # Each tensor has a version, its levels of sequence offsets, a version, its description and its elements.
        while file.tell() < size:
            number(4)
            for _ in range(number(8)):
                file.seek(skippable(number(8)), os.SEEK_CUR)
            number(4)
            tensor = framework_pb2.VarType.TensorDesc.FromString(file.read(skippable(number(4))))
            width = core.size_of_dtype(core.VarDesc.VarType(tensor.data_type))
            file.seek(skippable(math.prod(tensor.dims) * width), os.SEEK_CUR)


def export(
    folder: str, program: str, params: str | None, options: dict[str, Any], shapes: dict[str, list[int]]
) -> None:
    import paddle2onnx

    # paddle2onnx goes by the suffix of the program, and expects the parameters beside it under the same name.
    stem = os.path.join(folder, "model")
    if program.endswith(".json"):
        program = shutil.copyfile(program, stem + ".json")
    else:
        with open(program, "rb") as source, open(stem + ".pdmodel", "wb") as copy:
            copy.write(translatable(source.read(), shapes))
        program = copy.name
    if params is not None:
        check_complete(params)
        os.symlink(params, stem + ".pdiparams")
    paddle2onnx.export(program, stem + ".pdiparams", stem + ".onnx", **options)


def export_in_a_fork(text: str) -> int:
    request = json.loads(text)

    def attempt() -> int:
        tempfile.tempdir = request["folder"]  # So that an abort leaves nothing behind.
        try:
            export(**request)
        except Exception as error:
            print(f"[ERROR] {type(error).__name__}: {error}")
            return 1
        return 0

    return system.in_a_fork(attempt, os.path.join(request["folder"], "log"), TIMEOUT)


def serve(connection: int) -> None:
    # paddle2onnx reads PIR alone, whichever format the caller's Paddle is set to save.
    os.environ["FLAGS_enable_pir_api"] = "1"  # noqa: SIM112
    import paddle
    import paddle2onnx  # noqa: F401

    paddle.disable_signal_handler()  # Its backtrace would bury the cause.
    serve_function(connection, export_in_a_fork)
