"""The package without what Windows and macOS lack. It is a likeness: neither is really run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LARGE_BATCHES = """
import numpy as np
import unisample as us

data = np.arange(12 * 2**15).reshape(12, -1)
batches = list(us.loader(data, us.Batches(data, 2), backend="numpy", num_workers=2))
assert (np.concatenate(batches) == data).all()
mapped = {line.split()[5] for line in open("/proc/self/maps") if line.endswith("(deleted)\\n")}
print(*{name[:18] for name in mapped if "unisample" in name})
"""


def run_on(system, *arguments, backend="numpy"):
    path = [str(HERE / "startup"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {
        "UNISAMPLE_PRETEND": system,
        "UNISAMPLE_TEST": backend,
        "PYTHONPATH": os.pathsep.join(path),
    }
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.needs("portability")
def test_the_likeness_holds():
    source = (
        "from unisample.loading import collate\nfrom unisample.workers import channel\n"
        "print(channel.PASSES_FILES, hasattr(channel.os, 'fork'), collate.np.arange(1).dtype)"
    )
    assert run_on("windows", "-c", source) == "False False int32\n"
    assert run_on("macos", "-c", source) == "True True int64\n"


@pytest.mark.needs("portability")
@pytest.mark.parametrize(
    ("system", "tests"),
    [
        ("windows", "backends/test_conformance.py"),
        ("windows", "frozen data files loading/test_collate.py plans/test_multi_scale.py"),
        ("macos", "backends/test_conformance.py"),
    ],
)
def test_the_suite_passes(system, tests):
    paths = [f"tests/{name}" for name in tests.split()]
    assert " passed" in run_on(system, "-m", "pytest", "-q", "-p", "no:cacheprovider", *paths)


@pytest.mark.needs("portability")
def test_large_batches_come_in_shared_memory_or_else_through_the_socket():
    assert run_on("macos", "-c", LARGE_BATCHES) == "/dev/shm/unisample\n"
    assert run_on("windows", "-c", LARGE_BATCHES) == "\n"
    assert not [name for name in os.listdir("/dev/shm") if name.startswith("unisample")]


@pytest.mark.needs("paddle")
def test_int64_labels_load_on_paddle_where_a_long_has_32_bits():
    source = (
        "import unisample as us\n"
        "(labels,) = us.loader([2**40, 1], us.Batches(2, 2), backend='paddle')\n"
        "print(labels.numpy().dtype, labels.tolist())"
    )
    assert run_on("windows", "-c", source).endswith(f"int64 [{2**40}, 1]\n")
