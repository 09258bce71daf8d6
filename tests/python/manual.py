"""The manual's examples: finding them, the files that they speak of, and running them.

As a script, `python manual.py PAGE [NEED]` runs a page's examples in the current folder.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_LANGUAGES = ("sh", "bash", "console", "python")
NEEDS = ("torch", "paddle", "mxnet", "sklearn", "dask")

_DASK_PORT = "8786"  # The machine may have a scheduler of its own there.
_BLOCK = re.compile(r"^(?:<!-- *([^\n]*?) *-->\n)?( *)```(\w*)\n(.*?)^\2```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    comment: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def marked(self, prefix):
        """What follows the prefix in the comment before the block, or None."""
        return self.comment.removeprefix(prefix).strip() if self.comment.startswith(prefix) else None


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, m.start(4)) + 1, m[3], re.sub(f"(?m)^{m[2]}", "", m[4]), m[1] or "")
        for m in _BLOCK.finditer(text)
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def examples(page, languages=RUN_LANGUAGES, need=None):
    wanted = [block for block in blocks(page) if block.language in languages and block.marked("not run:") is None]
    return [block for block in wanted if block.marked("needs:") == need]


def stock(folder):
    """Writes the small models and inputs that the examples name."""
    import numpy as np
    import onnx

    import lockstep
    from faults import exposing, honest
    from graphs import normal, parse
    from input_files import save_image, save_sound, save_tokenizer

    text = "(float[N,4] x) => (float[N,3] Y) { a = Gemm (x, w1, b)  r = Relu (a)  c = MatMul (r, w2)  Y = Softmax (c) }"
    model = parse(text, w1=(4, 8), b=(8,), w2=(8, 3))
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "layer3/relu"
    del model.opset_import[1]
    feeds, names = {"x": normal(2, 4)}, [node.output[0] for node in model.graph.node]
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)
    probe = exposing(model, names)
    recorded = dict(zip([output.name for output in probe.graph.output], honest(probe, feeds, False), strict=True))
    np.savez(folder / "recorded.npz", **recorded)
    for name in ("cases", "zoo"):
        lockstep.cases.export_as_test_case(model, [feeds["x"]], [recorded["Y"]], "small", folder / name)
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(normal(8, seed=9), "b"))
    onnx.save(model, folder / "altered.onnx")

    encoder = """(int64[B,T] ids, int64[B,T] mask) => (float[B,T] y) {
        rows = Gather (table, ids)  keep = Cast <to = 1> (mask)  y = Mul (rows, keep) }"""
    onnx.save(parse(encoder, table=(9,)), folder / "encoder.onnx")
    np.save(folder / "ids.npy", [[3, 1, 4]])
    np.save(folder / "mask.npy", [[1, 1, 0]])
    pipeline = """(float[N,1] age, string[N,1] sex) => (float[N,1] y) {
        is = Equal (sex, female)  weight = Cast <to = 1> (is)  y = Mul (age, weight) }"""
    onnx.save(parse(pipeline, opset=19, female=np.array("f", object)), folder / "pipeline.onnx")
    (folder / "passengers.csv").write_text("sex,age\nf,29\nm,40.5\n")

    network = parse(
        "(float[1,3,224,224] data) => (float[1,2,4,4] y) { y = Conv <strides = [56,56]> (data, w) }", w=(2, 3, 3, 3)
    )
    onnx.save(network, folder / "classifier.onnx")
    (folder / "photos").mkdir()
    save_image(folder / "photos" / "cat.jpg", 30, 40)
    save_tokenizer(folder)
    (folder / "sentences.txt").write_text("the cat sat\nhello\n")
    onnx.save(parse("(float[N,512] audio) => (float[N,512] y) { y = Abs (audio) }"), folder / "speech.onnx")
    save_sound(folder / "speech.wav", np.zeros(800), 8000)
    lockstep.convert(network, folder, to="caffe2", check=False)
    lockstep.convert(network, folder / "model", to="mxnet", check=False)

    shutil.copytree(ROOT / "examples" / "guide", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples" / "device", folder / "device")
    (folder / "old" / "bin").mkdir(parents=True)
    old_python = os.environ.get("LOCKSTEP_OLD_PYTHON", sys.executable)
    write_script(folder / "old" / "bin" / "python", f'exec "{old_python}" "$@"')

    (folder / "acme.py").touch()
    write_script(folder / "still_crashes.sh", 'grep -q Relu "$1"')


def write_script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def run_page(page, stocked, folder, need=None, python=sys.executable):
    """Runs a page's examples in a copy of the stocked folder, with `python` and its commands first on the path."""
    work, commands = folder / "work", folder / "bin"
    shutil.copytree(stocked, work)
    (work / "tests").symlink_to(ROOT / "tests")
    commands.mkdir()
    write_script(commands / "python", f'exec "{python}" "$@"')
    for name, module, function in re.findall(
        r'(?m)^([\w-]+) = "([\w.]+):(\w+)"$', (ROOT / "pyproject.toml").read_text()
    ):
        write_script(
            commands / name, f'exec "{python}" -c "import sys, {module}; sys.exit({module}.{function}())" "$@"'
        )
    path = os.pathsep.join([str(commands), os.path.dirname(python), os.environ["PATH"]])
    command = [python, __file__, str(page), *filter(None, [need])]
    output = folder / "output"
    with output.open("w") as log:
        options = {"cwd": work, "env": os.environ | {"PATH": path}, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, start_new_session=True, **options)
        try:
            code = process.wait(900)
        finally:  # A failed example may leave its servers running.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert code == 0, output.read_text(errors="replace")[-4000:]


def cpp_sources(page):
    """Each program of a page, and all its fragments as one more file."""
    codes = [block.code for block in examples(page, ["cpp"])]
    programs = [code for code in codes if "int main(" in code]
    includes, parts = [], []
    for number, code in enumerate(code for code in codes if code not in programs):
        includes += re.findall(r"(?m)^#include .*\n", code)
        code = re.sub(r"(?m)^#include .*\n", "", code)
        defines = re.search(r"(?m)^(class|struct|void|template|TEST)\b", code)
        parts.append(code if defines else f"void example{number}() {{\n{code}}}\n")
    return programs + [f"{''.join(includes)}namespace lockstep::testing {{\n{''.join(parts)}}}\n"] * bool(parts)


def _shell(block):
    """Each command must exit with 0, or with the code that the comment allows."""
    allowed, lines = int(block.marked("exits") or 0), block.code.splitlines()
    if all(re.fullmatch(r"lockstep [\w ./:=,@-]+(#.*)?", line) for line in lines):
        from lockstep._cli import main as cli  # Starting Python anew would take most of the time.

        for line in lines:
            assert cli.main(shlex.split(line, comments=True)[1:]) in (0, allowed), line
        return
    trap = f"trap 'code=$?; [ $code = {allowed} ] || exit $code' ERR\n"
    code = block.code.replace(_DASK_PORT, _free_port()) if _DASK_PORT in block.code else block.code
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{trap}{code}\ntrue"], stdin=subprocess.DEVNULL, check=True)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def _console(block):
    """Each command must print what is shown, until one names another release of the runtime than the page does."""
    same_release = True
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.code):
        result = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, text=True, check=False)
        assert result.returncode in (0, 1), f"it exits with {result.returncode}"
        versions = [re.findall(r"\d+\.\d+\.\d+", text.partition("\n")[0]) for text in (shown, result.stdout)]
        same_release &= not all(versions) or versions[0] == versions[1]
        assert not same_release or _is_shown(result.stdout, shown), f"it prints {result.stdout.strip()!r}"


def _is_shown(output, shown):
    """`...` stands for any text. Measured values and their positions vary with the processor, so any will do."""
    output, shown = (re.sub(r"-?\d+\.\d+(e[-+]\d+)?|\d{6,}|(?<=at )\[[\d,]+\]", "0", text) for text in (output, shown))
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), output, re.DOTALL) is not None


def _python(block, names):
    before = set(names)
    exec(compile("\n" * (block.line - 1) + block.code, str(block.page), "exec"), names)
    for name in set(names) - before:
        if name.startswith("test_"):
            names[name]()


def _sample_values():
    """What the Python examples take for granted."""
    import numpy as np
    import onnx

    x, y = np.load("inputs.npz")["x"], np.load("recorded.npz")["Y"]
    return {"__name__": "manual", "model": onnx.load("model.onnx"), "x": x, "y": y, "x2": x[:1], "y2": y[:1]}


def main(page, need=None):
    sys.path[0] = os.getcwd()
    chosen = examples(Path(page), need=need)
    names = _sample_values() if any(block.language == "python" for block in chosen) else {}
    for block in chosen:
        print(f"--- {block}", flush=True)
        if block.language == "python":
            _python(block, names)
        else:
            (_console if block.language == "console" else _shell)(block)


if __name__ == "__main__":
    main(*sys.argv[1:])
