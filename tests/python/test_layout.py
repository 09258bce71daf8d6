"""Each folder of src may include only from those before it."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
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
