"""examples/distributed under each launcher, and then resumed by one process."""

import re
import runpy
import sys

import pytest

from tests.distributed.launchers import FRAMEWORKS, ROOT, launch

EXAMPLES = ROOT / "examples" / "distributed"


@pytest.mark.parametrize(
    "framework", [pytest.param(name, marks=pytest.mark.needs(name)) for name in FRAMEWORKS]
)
def test_an_example_trains_evaluates_and_resumes(framework, tmp_path, monkeypatch, capsys):
    script = EXAMPLES / f"train_{framework}.py"
    output = launch(framework, 2, tmp_path, script, "--epochs", 1)
    assert "epoch 0: 32 steps" in output
    assert float(re.search(r"accuracy (\S+)% on 257 samples", output)[1]) > 90

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [str(script), "--epochs", "2"])
    runpy.run_path(str(script), run_name="__main__")
    resumed, trained, evaluated = capsys.readouterr().out.splitlines()[-3:]
    assert resumed.startswith("resuming epoch 0")
    assert trained.startswith("epoch 1: 63 steps")
    assert evaluated.endswith("on 257 samples")
