"""What tests of workers share: a count of what could leak, and scripts in their own session."""

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from unisample.workers import signals

linux_only = pytest.mark.skipif(
    os.getenv("UNISAMPLE_PRETEND", sys.platform) != "linux", reason="needs /proc or flock"
)


def workers():
    """This process's children, without the helpers that multiprocessing keeps for life."""
    found = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.status() == psutil.STATUS_ZOMBIE or not any(
                "resource_tracker" in word or "forkserver" in word for word in child.cmdline()
            ):
                found.add(child.pid)
    return found


def segments(pid="self"):
    """How many of the pool's segments a process has mapped."""
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:unisample")


def holdings():
    gc.collect()
    return {"workers": workers(), "files": psutil.Process().num_fds(), "segments": segments()}


@contextlib.contextmanager
def script(folder, source, *arguments, launcher=()):
    """A running Python script, whose whole process group is ended on the way out."""
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    with contextlib.ExitStack() as stack:
        # Where Jittor is imported, killing any child would otherwise end the test run.
        signals.guard(path)
        stack.callback(signals.release, path)
        process = stack.enter_context(_start([*launcher, sys.executable, str(path), *arguments]))
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _start(command):
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell ignores SIGINT in its background jobs, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def output_of(folder, source, *arguments, launcher=()):
    with script(folder, source, *arguments, launcher=launcher) as process:
        output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    return output


def check_no_leak(folder, source, epochs=60):
    """Run the source's `epoch()` in a fresh interpreter, where forks are quick and memory still."""
    measuring = """
    import json, psutil

    def usage_after(epochs):
        for _ in range(epochs):
            epoch()
        tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {
            "processes": len(tree),
            "files": sum(p.num_fds() for p in tree),
            "memory": sum(p.memory_info().rss - p.memory_info().shared for p in tree),
            "segments": open("/proc/self/maps").read().count("memfd:unisample"),
        }

    """
    measuring += f"print(json.dumps([usage_after(10), usage_after({epochs - 10})]))"
    early, late = json.loads(output_of(folder, source + measuring).splitlines()[-1])
    assert late.pop("memory") < early.pop("memory") + 4 * 2**20
    # Whether a worker has a third segment depends on timing. Each is open in two processes.
    assert late["segments"] <= 6
    for usage in (early, late):
        usage["files"] -= 2 * usage.pop("segments")
    assert late == early


def announced_pids(process):
    """The numbers on the script's first line that starts with "pids"."""
    lines = []
    for line in process.stdout:
        if line.startswith("pids"):
            return [int(word) for word in line.split()[1:]]
        lines.append(line)
    pytest.fail("".join(lines))


def survivors(pids):
    """Those of the processes that do not end, given ample time."""

    def is_running(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 30
    while (pids := list(filter(is_running, pids))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return pids
