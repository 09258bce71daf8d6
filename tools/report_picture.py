"""Remakes docs/report.png, the README's picture of an HTML report. It needs Debian's chromium."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
MODEL = "tests/data/bugs/residual-layernorm"  # The page shows this path, so it is relative.
WINDOW = "1000,1160"  # Down to the workaround.
COLOURS = 64  # Enough for smooth text, in a quarter of the bytes.


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        page, shot = Path(scratch, "report.html"), Path(scratch, "report.png")
        check = [sys.executable, "-m", "lockstep", "check", MODEL, "--html", str(page)]
        if subprocess.run(check, cwd=ROOT, check=False).returncode != 1:
            sys.exit(f"{MODEL} is not wrong on this release of ONNX Runtime; choose another case")
        flags = ["--headless=new", "--disable-gpu", "--hide-scrollbars", f"--window-size={WINDOW}"]
        flags.append("--host-resolver-rules=MAP * ~NOTFOUND")  # The page is offline, and so is the browser.
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium has none for root, as in a container.
        browse = ["chromium", *flags, f"--user-data-dir={scratch}/profile", f"--screenshot={shot}", page.as_uri()]
        subprocess.run(browse, check=True)
        with Image.open(shot) as picture:
            small = picture.convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=3)
            small.save(ROOT / "docs" / "report.png", optimize=True)


if __name__ == "__main__":
    main()
