"""Install the wheel, the source archive and a git URL, and use each from outside the checkout."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.check_output(command, cwd=folder, text=True)


def check(folder: Path, requirement: str) -> None:
    programs = Path(sys.executable).parent
    run(folder, sys.executable, "-m", "pip", "uninstall", "-qy", "unisample")
    run(folder, sys.executable, "-m", "pip", "install", "-q", f"unisample[cli] @ {requirement}")
    home = run(folder, sys.executable, "-c", "import unisample; print(unisample.__path__[0])")
    if not Path(home.strip(), "py.typed").is_relative_to(sys.prefix):
        sys.exit(f"{requirement}: unisample came from {home}")
    Path(home.strip(), "py.typed").stat()
    for expected, *command in (
        ("Same batches: True", sys.executable, "quickstart.py"),
        ("steps", programs / "unisample", "inspect", "mix.yaml"),
        ("numpy", sys.executable, "-m", "unisample", "backends"),
    ):
        if expected not in run(folder, *command):
            sys.exit(f"{requirement}: {command} did not print {expected!r}")
    print(f"ok: {requirement}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(ROOT / "examples/quickstart.py", folder)
        shutil.copy(ROOT / "examples/plans/mix.yaml", folder)
        run(folder, sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        (wheel,), (archive,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
        for requirement in (wheel.as_uri(), archive.as_uri(), f"git+{ROOT.as_uri()}"):
            check(folder, requirement)


if __name__ == "__main__":
    main()
