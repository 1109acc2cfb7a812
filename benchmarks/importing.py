"""`import unisample` beside `import numpy`, each in a new interpreter."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from timing import Row, Run, medians


def timed(code: str, bytecode: str) -> Run:
    script = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
    # Both get cached bytecode, as installed packages have, from the round that is not counted.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", script]
    return lambda: float(subprocess.check_output(command, env=environment)) * 1e3


def measure(rounds: int) -> Iterator[Row]:
    codes = ("import numpy", "import numpy, unisample", "from unisample import Mix, loader")
    with tempfile.TemporaryDirectory() as bytecode:
        numpy, bare, used = medians(3 * rounds, *(timed(code, bytecode) for code in codes))
    yield Row("`import numpy, unisample`", "`import numpy`", "ms", bare, numpy, 1 / 1.3)
    yield Row("`from unisample import Mix, loader`", "`import numpy`", "ms", used, numpy, None)
