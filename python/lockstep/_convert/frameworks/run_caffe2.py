"""Runs a predict net and its init net on real Caffe2."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import caffe2
import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import dyndep, workspace
from google.protobuf import message, text_format  # type: ignore[import-untyped,unused-ignore]

from lockstep._process.remote import serve_function


def read_net(path: str) -> Any:
    with open(path, "rb") as file:
        data = file.read()
    try:
        return text_format.Parse(data.decode(), caffe2_pb2.NetDef())
    except (UnicodeDecodeError, text_format.ParseError, message.DecodeError):
        return caffe2_pb2.NetDef.FromString(data)


def share_of_fills(net: Any) -> float:
    return sum(not op.input for op in net.op) / len(net.op) if net.op else 1.0


def last_writes(net: Any) -> list[str]:
    """The blobs that nothing reads after they are written."""
    blobs: list[str] = []
    for op in net.op:
        blobs = [blob for blob in blobs if blob not in op.input and blob not in op.output[:1]] + op.output[:1]
    return blobs


def load_detectron() -> None:
    """Some of Detectron's operators are in a library that Caffe2 does not load by itself."""
    for library in Path(caffe2.__file__).parents[1].glob("torch/lib/libcaffe2_detectron_ops.so"):
        dyndep.InitOpsLibrary(str(library))


def fetch(blob: str) -> Any:
    """An Int8 blob gives its integers."""
    value = workspace.C.fetch_blob(blob)
    return np.asarray(value[0] if isinstance(value, tuple) else value)


def run(feeds: dict[str, Any], *paths: str) -> list[Any]:
    if not paths:
        return []
    workspace.ResetWorkspace()
    predict, *inits = sorted(map(read_net, paths), key=share_of_fills)
    for init in inits:
        workspace.RunNetOnce(init)
    for blob in predict.external_input:  # Caffe2 insists on those that nothing reads too.
        workspace.CreateBlob(blob)
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    # The style-transfer nets draw noise, and a conversion draws it from the seed 0 unless the net has its own.
    if not predict.device_option.HasField("random_seed"):
        predict.device_option.random_seed = 0
    workspace.RunNetOnce(predict)
    return [fetch(blob) for blob in predict.external_output or last_writes(predict)]


def serve(connection: int) -> None:
    load_detectron()
    # Caffe2's first line gives the cause, and the rest is a backtrace.
    serve_function(connection, run, lambda error: str(error).partition("\n")[0])
