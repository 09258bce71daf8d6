"""Fetches the backend suite's two PyTorch sets, which onnx ships no longer, from a release that does."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))

from backend_cases import CACHE, PYTORCH_DATA, PYTORCH_KINDS, cases

RELEASE = "onnx==1.22.0"


def main():
    if all(cases(kind) for kind in PYTORCH_KINDS):
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
        subprocess.run([*pip, "--target", temporary, RELEASE], check=True)
        PYTORCH_DATA.mkdir(exist_ok=True)
        for kind in PYTORCH_KINDS:
            shutil.rmtree(PYTORCH_DATA / kind, ignore_errors=True)
            Path(temporary, "onnx", "backend", "test", "data", kind).rename(PYTORCH_DATA / kind)


if __name__ == "__main__":
    main()
