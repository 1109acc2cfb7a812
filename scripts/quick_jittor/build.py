"""Have Jittor compile itself, with the standard headers that all its files include parsed once.

g++ takes whichever precompiled form of the header fits its flags, and the text if none does.
"""

from __future__ import annotations

import importlib
import os
import subprocess
from pathlib import Path

HEADERS = (
    "algorithm chrono cmath cstring functional iomanip iostream list map memory mutex set sstream "
    "string thread unordered_map unordered_set vector"
)
FLAGS = {"core": "-O0", "kernels": "-Ofast -fopenmp -g"}


def main() -> None:
    header = Path(os.environ["JITTOR_HOME"], "standard.h")
    if not header.exists():
        forms = Path(f"{header}.gch")
        forms.mkdir(parents=True, exist_ok=True)
        header.write_text("".join(f"#include <{name}>\n" for name in HEADERS.split()))
        for name, flags in FLAGS.items():
            command = f"g++ -std=c++14 -fPIC -march=native {flags}".split()
            subprocess.run([*command, header, "-o", forms / name], check=True)
    importlib.import_module("jittor")


if __name__ == "__main__":
    main()
