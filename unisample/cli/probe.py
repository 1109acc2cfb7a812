"""The process in which `unisample backends` loads one backend."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from unisample.backends.discovery import load_backend, registered_backends
from unisample.errors import UnisampleError


def probe(name: str, answer: Path) -> None:
    """Write the versions of the backend's frameworks, and what keeps it from loading."""
    problem = None
    try:
        load_backend(name)
    except UnisampleError as error:
        problem = str(error)
    frameworks = registered_backends()[name].extras or ([] if problem else ["numpy"])
    versions = {
        module: str(getattr(sys.modules[module], "__version__", "unknown"))
        for module in frameworks
        if module in sys.modules
    }
    answer.write_text(json.dumps({"versions": versions, "problem": problem}), encoding="ascii")


if __name__ == "__main__":
    probe(sys.argv[1], Path(sys.argv[2]))
