import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "same_losses.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def losses_by_hand(example):
    """The same descent in NumPy, so that each framework can be checked where it is alone."""
    weights, loader, losses = example["START"].astype(float), example["ported_loader"]("numpy"), []
    for _ in range(example["EPOCHS"]):
        for points, targets in loader:
            errors = points @ weights - targets
            losses.append((errors**2).mean())
            weights -= example["RATE"] * 2 * points.T @ errors / errors.size
    return losses


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.needs(n)) for n in ("torch", "paddle", "jittor")]
)
def test_each_framework_has_the_same_losses(example, name):
    np.testing.assert_allclose(example["TRAINERS"][name](), losses_by_hand(example), atol=1e-5)


@pytest.mark.needs("torch", "paddle", "jittor")
def test_the_example_compares_them_step_by_step(example, capsys):
    example["main"](["torch", "paddle", "jittor"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[-2].split()[0] == "20"
    assert float(lines[-1].split()[-1]) < 1e-5
