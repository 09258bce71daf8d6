"""What a model may ask of Lockstep. Past a limit comes a `LimitError` that names it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lockstep import _core
from lockstep.errors import LimitError

if TYPE_CHECKING:
    import zipfile

__all__ = ["LimitError", "Limits", "applied", "current"]

_DEFAULTS = _core.get_limits(defaults=True)
# What any zip may unpack to, as for a model's archive: small arrays of one value shrink a thousandfold.
_FREE_EXPANSION = 256 << 20
_FREE_GRAPH_EXPANSION = 4 << 20  # Parsing multiplies a graph again.


@dataclasses.dataclass(frozen=True)
class Limits:
    """A plain value, which can be sent to another process. Each field is the flag of its name."""

    max_depth: int = _DEFAULTS["max_depth"]
    """Graphs within graphs, types or values within their like, and brackets in JSON."""
    max_call_depth: int = _DEFAULTS["max_call_depth"]
    """Functions that call functions."""
    max_nodes: int = _DEFAULTS["max_nodes"]
    """With every call of a function expanded."""
    max_tensor_size: int = _DEFAULTS["max_tensor_size"]
    """The bytes of one tensor as it is stored, and so 8 for each float of an exact run."""
    max_memory: int = _DEFAULTS["max_memory"]
    """The bytes of all tensors at once. 0 means nine tenths of the machine's memory, or of its container's."""
    max_expansion: int = _DEFAULTS["max_expansion"]
    """How many times its own size a zip may unpack to."""
    max_trips: int = _DEFAULTS["max_trips"]
    """Of one Loop or Scan, each time that it runs."""
    max_time: float = _DEFAULTS["max_time"]
    """Seconds for planning a model, and for each run of it by Lockstep's engine or oracle."""

    def apply(self) -> None:
        """Makes these the limits of this process, and of the workers that it goes on to use."""
        _core.set_limits(dataclasses.asdict(self))


def current() -> Limits:
    """The limits of this process."""
    return Limits(**_core.get_limits())


@contextlib.contextmanager
def applied(limits: Limits | None = None, **changes: Any) -> Iterator[Limits]:
    """Applies `limits`, or the current ones, with `changes` until the block ends. That holds for every thread."""
    before = current()
    wanted = dataclasses.replace(limits or before, **changes)
    wanted.apply()
    try:
        yield wanted
    finally:
        before.apply()


def check_expansion(archive: zipfile.ZipFile, size: int, label: str) -> None:
    """Refuses a zip of `size` bytes by the sizes that it states, past which `zipfile` reads nothing."""
    check_unpacked(sum(entry.file_size for entry in archive.infolist()), size, label)


def check_unpacked(unpacked: int, size: int, label: str, *, graph: bool = False) -> None:
    """Refuses so many bytes of arrays, or of a graph, from an archive of `size` bytes."""
    most = current().max_expansion
    if unpacked > (_FREE_GRAPH_EXPANSION if graph else _FREE_EXPANSION) + most * size:
        raise LimitError(
            f"{label}: it would expand to {unpacked} bytes, past the limit of {most} times the archive's size;"
            " raise it with --max-expansion"
        )
