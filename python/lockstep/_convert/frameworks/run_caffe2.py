"""Runs a predict net and its init net on real Caffe2."""

from __future__ import annotations

from typing import Any

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace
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
    workspace.RunNetOnce(predict)
    return [np.asarray(workspace.FetchBlob(blob)) for blob in predict.external_output or last_writes(predict)]


def serve(connection: int) -> None:
    # Caffe2's first line gives the cause, and the rest is a backtrace.
    serve_function(connection, run, lambda error: str(error).partition("\n")[0])
