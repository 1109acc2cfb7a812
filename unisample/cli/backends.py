"""Show which backends are installed, their versions, and why one fails to load."""

from __future__ import annotations

import argparse
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from unisample import checks
from unisample.backends.discovery import available_backends, load_backend, registered_backends
from unisample.cli import terminal
from unisample.errors import UnisampleError


@dataclasses.dataclass(frozen=True)
class _Backend:
    """A backend, as `--json` prints it."""

    name: str
    status: str
    package: str
    versions: dict[str, str]
    problem: str | None


class _Loaded(NamedTuple):
    """The versions of a backend's frameworks, and what keeps it from loading."""

    versions: dict[str, str]
    problem: str | None


def command(arguments: argparse.Namespace) -> None:
    """Load each backend in a process of its own, since a broken framework may crash or hang."""
    registered = registered_backends()
    names = [checks.choice("backend", name, registered) for name in arguments.names or registered]
    timeout = checks.integer("timeout", arguments.timeout, 1, 10**6)
    with terminal.working("Loading", quiet=arguments.json), ThreadPoolExecutor() as threads:
        found = list(threads.map(lambda name: _describe(name, timeout), names))
    if arguments.json:
        terminal.print_json({"backends": list(map(dataclasses.asdict, found))})
        return
    headings = ("backend", "status", "framework", "registered by")
    terminal.print_table([headings, *map(_row, found)], ())
    for backend in found:
        if backend.status == "broken" or (backend.problem and arguments.names):
            terminal.print_line()
            terminal.print_line(f"{backend.name}: {backend.problem}")


def _row(backend: _Backend) -> tuple[str, ...]:
    versions = ", ".join(f"{name} {version}" for name, version in backend.versions.items())
    return backend.name, backend.status, versions, backend.package


def _describe(name: str, timeout: int) -> _Backend:
    entry = registered_backends()[name]
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
    versions, problem = _load_in_a_process(name, timeout)
    status = "broken" if problem else "ready"
    if name not in available_backends():
        status = "not installed"
    return _Backend(name, status, package, versions, problem)


def _load_in_a_process(name: str, timeout: int) -> _Loaded:
    # Files and not pipes, which a framework's own children could hold open.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        answer, log = Path(folder, "answer"), Path(folder, "log")
        program = [sys.executable, "-m", __name__, name, str(answer)]
        try:
            with log.open("wb") as output:
                code = subprocess.call(
                    program, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=timeout
                )
            ending = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            problem = f"Loading it ended the process with {ending}."
        except subprocess.TimeoutExpired:
            problem = f"It had not loaded after {timeout} s. Try a longer --timeout."
        if answer.exists():
            return _Loaded(*json.loads(answer.read_text(encoding="ascii")))
        last = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
        return _Loaded({}, " Its last words: ".join([problem, *last]))


def _load(name: str) -> _Loaded:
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
    return _Loaded(versions, problem)


if __name__ == "__main__":  # the process that `_load_in_a_process` starts
    loaded = _load(sys.argv[1])
    Path(sys.argv[2]).write_text(json.dumps(loaded), encoding="ascii")
