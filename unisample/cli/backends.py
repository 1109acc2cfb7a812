"""Show which backends are installed, their versions, and why one fails to load."""

from __future__ import annotations

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from unisample import checks
from unisample.backends.discovery import available_backends, registered_backends
from unisample.cli import terminal


def run(arguments: argparse.Namespace) -> None:
    """Load each backend in a process of its own, since a broken framework may crash or hang."""
    registered = registered_backends()
    names = [checks.choice("backend", name, registered) for name in arguments.names or registered]
    timeout = checks.integer("timeout", arguments.timeout, 1, 10**6)
    with terminal.working("Loading", quiet=arguments.json), ThreadPoolExecutor() as threads:
        found = list(threads.map(lambda name: _describe(name, timeout), names))
    if arguments.json:
        terminal.print_json({"backends": found})
        return
    rows = [
        (
            backend["name"],
            backend["status"],
            ", ".join(f"{name} {version}" for name, version in backend["versions"].items()),
            backend["package"],
        )
        for backend in found
    ]
    terminal.print_table([("backend", "status", "framework", "registered by"), *rows], ())
    for backend in found:
        if backend["status"] == "broken" or (backend["problem"] and arguments.names):
            terminal.print_line()
            terminal.print_line(f"{backend['name']}: {backend['problem']}")


def _describe(name: str, timeout: int) -> dict[str, Any]:
    entry = registered_backends()[name]
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
    found = {"versions": {}, "problem": None, **_probe(name, timeout)}
    status = "broken" if found["problem"] else "ready"
    if name not in available_backends():
        status = "not installed"
    return {"name": name, "status": status, "package": package, **found}


def _probe(name: str, timeout: int) -> dict[str, Any]:
    # Files and not pipes, which a framework's own children could hold open.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        answer, log = Path(folder, "answer"), Path(folder, "log")
        command = [sys.executable, "-m", "unisample.cli.probe", name, str(answer)]
        try:
            with log.open("wb") as output:
                code = subprocess.call(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=timeout
                )
            ending = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            problem = f"Loading it ended the process with {ending}."
        except subprocess.TimeoutExpired:
            problem = f"It had not loaded after {timeout} s. Try a longer --timeout."
        if answer.exists():
            result: dict[str, Any] = json.loads(answer.read_text(encoding="ascii"))
            return result
        last = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
        return {"problem": " Its last words: ".join([problem, *last])}
