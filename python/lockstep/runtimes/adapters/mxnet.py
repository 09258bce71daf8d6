"""Apache MXNet 1.9. `lockstep.runtimes.converted` turns the ONNX into what this takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx

from lockstep.runtimes.adapters import mxnet_checkpoint
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session


class _MxNetSession(Session):
    def __init__(self, checkpoint: bytes, fuse: bool) -> None:
        self._symbol, _, self._parameters = checkpoint.partition(b"\0")
        self._fuse = fuse

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        try:
            return mxnet_checkpoint.run(self._symbol.decode(), self._parameters, feeds, self._fuse)
        except mx.MXNetError as error:
            raise RuntimeFailure("refused", mxnet_checkpoint.cause(error)) from None


class MxNet(Runtime):
    """A model is a symbol's JSON, a zero byte and the parameters. Its optimisation is fusion for oneDNN."""

    def version(self) -> str:
        return str(mx.__version__)

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        if isinstance(model, str):
            raise TypeError("this adapter takes a checkpoint's contents, not a path")
        return _MxNetSession(model, optimize)

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return 'os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # Before the symbol is bound.' if level == "off" else ""
