import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.distributed.launchers import launch

EXAMPLES = Path(__file__).parents[1] / "examples"
FRAMEWORKS = [pytest.param(n, marks=pytest.mark.needs(n)) for n in ("torch", "paddle", "jittor")]


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL)


def test_quickstart():
    output = run("quickstart.py")
    assert re.findall(r"(\d+).00% +(\d+).00%", output) == [("70", "70"), ("20", "20"), ("10", "10")]
    assert "Same batches: True" in output


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_digits_reach_the_same_digest_and_95_percent(framework):
    output = run("train_digits.py", "--backend", framework)
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 95
    assert "digest of the indices: 5fd89bf968dd970d" in output


@pytest.mark.needs("torch")
def test_metric_learning_learns():
    recalls = [float(n) for n in re.findall(r"recall@1 ([\d.]+)%", run("metric_learning.py"))]
    assert recalls[0] < 70 < 93 < recalls[-1]


@pytest.mark.needs("torch")
def test_weights_follow_the_loss_and_a_source_joins():
    before, changes, after = re.split(r"The mix has changed: (.*)", run("follow_the_loss.py"))
    assert '"covered" joins' in changes
    first, *_, last = re.findall(r"clean +(\d+)% .* noisy +(\d+)% ", before)
    assert first == ("50", "50")
    assert int(last[1]) > 58
    shares = re.findall(r"clean +(\d+)% .* covered +(\d+)% ", after)
    assert int(shares[-1][0]) < int(shares[-1][1])
    assert float(re.findall(r"clean +\d+% loss ([\d.]+)", after)[-1]) < 0.3


@pytest.mark.needs("transformers", "trl")  # one environment has both, with torch and pyarrow
def test_pretraining_on_two_ranks_opens_each_row_group_about_once(tmp_path):
    output = launch("torch", 2, tmp_path, EXAMPLES / "pretrain_from_parquet.py")
    opens = dict(re.findall(r"(\w+): .* opened ([\d.]+) times a pass", output))
    assert list(opens) == ["prose", "code"]
    assert all(0.9 < float(count) < 1.25 for count in opens.values())
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < first - 0.3


def test_a_spikes_documents_are_found_and_the_run_goes_on_without_them():
    output = run("exclude_a_spike.py")
    assert output.count("Restarting") == 2
    assert re.search(r"Finished at step \d+ with loss 0\.0\d, without \[321, 1456\]", output)


def test_the_token_budget_holds_and_saves_padding():
    output = run("token_budget.py", "--max-tokens", "900")
    assert int(re.search(r"largest batch: (\d+) ", output)[1]) <= 900
    counted, planned = re.findall(r"([\d.]+)% padding", output)
    assert counted == planned
    assert float(re.search(r"([\d.]+)% saved", output)[1]) > 90
