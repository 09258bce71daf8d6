"""Prints the requirements that pyproject.toml lists under `build`, `run` or the named extras, one a line."""

import sys
from pathlib import Path

try:
    import tomllib
except ImportError:  # Python 3.10.
    from pip._vendor import tomli as tomllib

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
lists = {"build": project["build-system"]["requires"], "run": project["project"]["dependencies"]}
lists |= project["project"]["optional-dependencies"]
print("\n".join(requirement for name in sys.argv[1:] for requirement in lists[name]))
