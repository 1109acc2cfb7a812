"""Running a script under each framework's real launcher, on the loopback address."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from unisample.workers import signals

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ("torch", "paddle", "jittor")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _command(framework, ranks, node):
    if framework == "torch":
        where = "--master-addr 127.0.0.1 --local-addr 127.0.0.1 "
        where += node or f"--master-port {free_port()}"
        return [
            sys.executable,
            *f"-m torch.distributed.run --nproc-per-node {ranks} {where}".split(),
        ]
    if framework == "paddle":
        options = f"-m paddle.distributed.launch --host 127.0.0.1 --nproc_per_node {ranks}"
        return [sys.executable, *options.split()]
    options = "--oversubscribe --allow-run-as-root --mca btl self,vader --mca oob_tcp_if_include lo"
    return ["mpirun", *options.split(), "-np", str(ranks), sys.executable]


class Launch:
    """A launcher and everything under it, all of which is killed on the way out."""

    def __init__(self, framework, ranks, folder, script, *arguments, node=""):
        self._folder, self._log = folder, folder / f"{framework}{node[-1:]}.log"
        environment = {
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo",
            "PADDLE_DISTRI_BACKEND": "gloo",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
        }
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*_command(framework, ranks, node), str(script), *map(str, arguments)],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def output(self):
        logs = [self._log, *sorted(self._folder.glob("log/workerlog.[1-9]"))]
        return "\n".join(log.read_text(errors="replace") for log in logs)

    def family(self):
        """The launcher and its descendants. torchrun's are in sessions of their own."""
        if self.process.poll() is not None:
            return []
        launcher = psutil.Process(self.process.pid)
        return [launcher, *launcher.children(recursive=True)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        signals.guard(self)  # other tests import Jittor, which exits when any child is killed
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        signals.release(self)


def launch(framework, ranks, folder, script, *arguments):
    """The output of a run that must succeed."""
    with Launch(framework, ranks, folder, script, *arguments) as run:
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.process.wait(280)
        assert run.process.returncode == 0, run.output()
        return run.output()


def reports(folder, ranks):
    """What each rank wrote with `report`."""
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]


def report(rank, findings):
    Path(f"rank{rank}.json").write_text(json.dumps(findings))
