"""The manual: its examples run, and its links, paths and flags exist."""

import contextlib
import functools
import io
import json
import os
import re
import shutil
import subprocess

import pytest

import manual
from lockstep._cli import main as cli
from manual import PAGES, ROOT


def pages(wanted=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    manual.stock(folder)
    return folder


@pages(manual.examples)
def test_examples_run(page, stocked, tmp_path):
    manual.run_page(page, stocked, tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nfalse\ntrue\n```", "exit status 1"),
        ("<!-- exits 1 -->\n```sh\nfalse\n(exit 2)\n```", "exit status 2"),
        ("```sh\nlockstep run absent.onnx\n```", "AssertionError: lockstep run absent.onnx"),
        ("```console\n$ echo OK\nWRONG\n```", "it prints 'OK'"),
        ("```console\n$ seq 4\n1\n...\n5\n```", "it prints '1"),
        ("```python\ndef test_it():\n    assert len(x) == 9\n```", "line 3, in test_it"),
    ],
)
def test_a_broken_example_fails(text, complaint, stocked, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        manual.run_page(tmp_path / "page.md", stocked, tmp_path)


def test_cpp_examples_compile():
    """As one file, since the headers take most of the time. `make acceptance` builds and runs each program."""
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("there is no C++ compiler")
    sources = [f'#line 1 "{page.name}"\n{source}' for page in PAGES for source in manual.cpp_sources(page)]
    whole = "".join(re.sub(r"\b(int main|void example)", rf"\1_{i}_", source) for i, source in enumerate(sources))
    command = [compiler, "-std=c++20", "-fsyntax-only", f"-I{ROOT}/src", f"-I{ROOT}/tests/cpp", "-xc++", "-"]
    result = subprocess.run(command, input=whole, capture_output=True, text=True, check=False)
    assert sources and result.returncode == 0, result.stderr[:4000]


@pages()
def test_each_block_says_what_it_is(page):
    assert "```" not in manual.prose(page)
    for block in manual.blocks(page):
        assert block.language in (*manual.RUN_LANGUAGES, "cpp", "cmake", "json", "toml", "yaml", "text"), str(block)
        assert re.fullmatch(rf"|not run: \w.*|exits \d+|needs: ({'|'.join(manual.NEEDS)})", block.comment), str(block)
        if block.language == "json":
            json.loads(block.code)
        if block.language == "python":
            compile(block.code, str(block), "exec")


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)$", manual.prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", manual.prose(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


@pages()
def test_links_lead_somewhere(page):
    assert not [(path, name) for path, name in links(page) if not path.exists() or (name and name not in anchors(path))]


def test_the_readme_links_to_every_page():
    assert not set(PAGES[1:]) - {path for path, _ in links(PAGES[0])}


@pages()
def test_paths_in_the_project_exist(page):
    paths = re.findall(
        r"(?<![\w./-])(?:src|tests|tools|bench|examples|python|cmake)/[\w./-]*\w(?![\w<])", page.read_text("utf-8")
    )
    assert not [path for path in paths if not (ROOT / path).exists()]


@functools.cache
def flags_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
        cli.main([command, "--help"])
    return set(re.findall(r"(?m)(?:^  |, )(--[\w-]+)", text.getvalue())) - {"--help"}


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_command_and_flag_is_documented(command):
    assert re.search(rf"(?m)^## {command}$|^\| `{command}\b", manual.prose(ROOT / "docs" / "commands.md"))
    text = " ".join(page.read_text("utf-8") for page in PAGES)
    assert not flags_of(command) - set(re.findall(r"--[\w-]+", text))


@pages()
def test_commands_in_the_text_have_their_flags(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    for command, rest in re.findall(
        rf"(?<![\w./-])(?<!runtime )lockstep ({'|'.join(cli.COMMANDS)}) ([^`\n#|&;:]*)", text
    ):
        assert not set(re.findall(r"(?<!\S)--[\w-]+", rest)) - flags_of(command), f"lockstep {command} {rest}"
