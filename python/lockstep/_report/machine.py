"""What a bug report says about this machine. Runtimes pick their kernels by the CPU's features."""

from __future__ import annotations

import platform
import re

from lockstep._process import system

_VECTOR_FEATURES = re.compile(
    r"sse[2-4].*|ssse3|avx.*|amx.*|fma|f16c"  # x86
    r"|neon|asimd.*|fphp|i8mm|bf16|sve.*|sme2?"  # Arm
)


def describe() -> dict[str, str]:
    """The system and the CPU, without the machine's name."""
    name, flags = system.processor()
    return {
        "System": f"{platform.system()} {platform.machine()}",
        "CPU": name or platform.processor() or "unknown",
        "CPU features": " ".join(sorted(filter(_VECTOR_FEATURES.fullmatch, flags))) or "unknown",
    }
