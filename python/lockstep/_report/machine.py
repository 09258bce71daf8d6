"""What a bug report says about this machine. Runtimes pick their kernels by the CPU's features."""

from __future__ import annotations

import contextlib
import platform
import re
from pathlib import Path

_VECTOR_FEATURES = re.compile(
    r"sse[2-4].*|ssse3|avx.*|amx.*|fma|f16c"  # x86
    r"|neon|asimd.*|fphp|i8mm|bf16|sve.*|sme2?"  # Arm
)


def describe() -> dict[str, str]:
    """The system and the CPU, without the machine's name."""
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError):
        first_core = Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0]
        for line in first_core.splitlines():
            key, _, value = line.partition(":")
            fields[key.strip().lower()] = value.strip()
    flags = (fields.get("flags") or fields.get("features") or "").split()
    return {
        "System": f"{platform.system()} {platform.machine()}",
        "CPU": fields.get("model name") or platform.processor() or "unknown",
        "CPU features": " ".join(sorted(filter(_VECTOR_FEATURES.fullmatch, flags))) or "unknown",
    }
