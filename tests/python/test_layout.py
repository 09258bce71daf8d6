"""Each folder of src may include only from those before it. `make lint` holds the Python package to its own layers."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
PACKAGE = SOURCE.parent / "python" / "lockstep"
LAYERS = ["core", "simd", "model", "ops", "engine", "verify", "convert"]
ALSO_FORBIDDEN = {("convert", "verify")}


def test_includes_follow_the_layers():
    assert {path.name for path in SOURCE.iterdir() if path.is_dir()} <= set(LAYERS)
    breaches = []
    for path in SOURCE.glob("*/**/*.*"):
        layer = path.relative_to(SOURCE).parts[0]
        for used in re.findall(r'^#\s*include "(\w+)/', path.read_text(), re.MULTILINE):
            if used in LAYERS and (LAYERS.index(used) > LAYERS.index(layer) or (layer, used) in ALSO_FORBIDDEN):
                breaches.append(f"{path.relative_to(SOURCE)} includes from {used}")
    assert not breaches


def test_no_part_goes_through_the_facade():
    """That would get round the layers, and import-linter cannot tell it from an import of the extension."""
    parts = {path.stem for path in PACKAGE.iterdir()}
    breaches = []
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == "lockstep":
                breaches += [f"{path}: {alias.name}" for alias in node.names if alias.name not in parts]
            elif isinstance(node, ast.Import):
                breaches += [f"{path}: {alias.name}" for alias in node.names if alias.name.split(".")[0] == "lockstep"]
    assert not breaches
