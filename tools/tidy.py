"""Runs clang-tidy: `tidy.py BUILD_DIR [COMMIT]`. With a commit, only on the files that have changed since."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def git_files(*arguments: str) -> set[Path]:
    listing = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return {ROOT / line for line in listing.splitlines()}


def main(build: str, since: str | None = None) -> int:
    compiled = {Path(entry["file"]).resolve() for entry in json.loads(Path(build, "compile_commands.json").read_text())}
    wanted = git_files("diff", "--name-only", since) if since else git_files("ls-files", "-co", "--exclude-standard")
    files = sorted(compiled & {path.with_suffix(".cc") for path in wanted if path.suffix in (".cc", ".h")})

    def tidy(path: Path) -> bool:
        # Highway compiles a file once per target, and one is enough to read it.
        extra = ["--extra-arg=-w", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC"]
        result = subprocess.run([CLANG_TIDY, "--quiet", "-p", build, *extra, path], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(tidy, files))
    print(f"clang-tidy: {sum(passed)} of {len(files)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
