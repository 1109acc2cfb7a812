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
    hidden, output = (weights.astype(float) for weights in example["WEIGHTS"])
    loader, losses = example["ported_loader"]("numpy"), []
    for _ in range(example["EPOCHS"]):
        for points, classes in loader:
            middle, truth = np.tanh(points @ hidden), np.eye(3)[classes]
            odds = np.exp(middle @ output)
            odds /= odds.sum(axis=1, keepdims=True)
            losses.append(-np.log(odds[truth == 1]).mean())
            step = example["RATE"] * (odds - truth) / len(points)
            hidden -= points.T @ (step @ output.T * (1 - middle**2))
            output -= middle.T @ step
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
