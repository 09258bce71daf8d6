"""`--version`, shell completion, and the hooks for contributors."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import lockstep
from lockstep._cli import main as cli
from lockstep._process import system

ROOT = Path(__file__).parents[3]


def printed(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        cli.main(arguments)
    return capsys.readouterr().out


def test_the_version_names_the_instruction_set_of_this_processor(capsys):
    first, _, last = printed(capsys, "--version").splitlines()
    assert first == f"lockstep {lockstep.__version__}"
    (chosen,) = re.findall(r"(\S+) \(in use\)", last)
    features = set(system.processor()[1])
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= features:
        assert chosen.startswith("AVX-512") and "AVX2" in last
    elif "avx2" in features:
        assert chosen == "AVX2" and "AVX-512" in last


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lockstep pr", {"precision", "probe"}),
        ("lockstep check mo", {"model.onnx"}),
        ("lockstep check model.onnx --max-t", {"--max-tensor-size", "--max-time", "--max-trips"}),
        ("lockstep suite . --runtime open", {"opencv", "openvino"}),
        ("lockstep check model.onnx --fail-on ", {"wrong", "imprecise"}),
        ("lockstep run model.onnx --seed ", set()),
    ],
)
def test_bash_completes(line, expected, capsys, tmp_path):
    (tmp_path / "model.onnx").touch()
    words = [*line.split(), *[""] * line.endswith(" ")]
    script = f"""{printed(capsys, "--completion", "bash")}
        [[ $(complete -p lockstep) =~ -F\\ ([^ ]+) ]]
        COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)} COMP_TYPE=9
        ${{BASH_REMATCH[1]}} lockstep {shlex.join(words[:-3:-1])}
        echo "${{COMPREPLY[@]}}"
    """
    environment = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    assert (
        set(subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=environment, text=True).split())
        == expected
    )


def test_the_hooks_run_the_tools_of_make_lint():
    def tools(text):
        return set(re.findall(r"(?:\$\(BIN\)|\.venv/bin)/(ruff \w+|python \S+|[\w-]+)", text))

    recipes = "".join(re.findall(r"(?m)^(?:lint|tidy):.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text()))
    hooks = "\n".join(re.findall(r"entry: (.*)", (ROOT / ".pre-commit-config.yaml").read_text()))
    assert "mypy" in tools(hooks) and tools(hooks) == tools(recipes)
    assert "clang-format" in hooks and "clang-format" in recipes
