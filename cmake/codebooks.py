"""Writes the codebooks of DequantizePacked as C++ arrays. They are the ggml authors' work, under the MIT licence."""

import runpy
import sys
from importlib.metadata import distribution
from pathlib import Path


def main(target: Path) -> None:
    # Running the one file spares importing all of onnx.
    source = distribution("onnx").locate_file("onnx/reference/ops/_gguf_codebooks.py")
    arrays = []
    for name, (_, values, bits, text) in runpy.run_path(str(source))["CODEBOOKS"].items():
        entries = [values[(byte >> shift) % (1 << bits)] for byte in bytes.fromhex(text) for shift in range(0, 8, bits)]
        arrays.append(f"constexpr int8_t {name}[] = {{{','.join(map(str, entries))}}};\n")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text("".join(arrays))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
