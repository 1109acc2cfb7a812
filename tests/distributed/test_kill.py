"""Runs that are killed, and come back."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import unisample as us
from tests.distributed import changed_run, killed_run
from tests.distributed.launchers import Launch, launch, reports
from tests.workers.processes import survivors


def logged_steps(folder, framework, ranks):
    """For each step, what each rank logged."""
    logs = [(folder / f"{framework}{rank}.jsonl").read_text().splitlines() for rank in range(ranks)]
    return [list(map(json.loads, step)) for step in zip(*logs, strict=True)]


def run_until_killed(folder, framework, ranks, step, script=killed_run):
    """The steps up to the last checkpoint of a run whose ranks get SIGKILL at a later one."""
    with Launch(framework, ranks, folder, script.__file__, framework, step) as run:
        while len(files := list(folder.glob(f"{framework}*.pid"))) < ranks:
            assert run.process.poll() is None, run.output()
            time.sleep(0.05)
        pids, family = [int(file.read_text()) for file in files], run.family()
        workers = [process for process in family if process.ppid() in pids]
        assert len(workers) >= 2 * ranks
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert not survivors([worker.pid for worker in workers])
    saved = json.loads((folder / "checkpoint.json").read_text())["step"]
    steps = logged_steps(folder, framework, ranks)
    assert saved < len(steps) == step
    return steps[:saved]


@pytest.mark.needs("torch", "paddle", "jittor")
def test_two_torch_ranks_then_three_of_paddle_then_one_of_jittor(tmp_path):
    steps = run_until_killed(tmp_path, "torch", 2, step=8)
    steps += run_until_killed(tmp_path, "paddle", 3, step=17)
    launch("jittor", 1, tmp_path, killed_run.__file__, "jittor", 0)
    steps += logged_steps(tmp_path, "jittor", 1)

    loader = killed_run.make_loader("numpy", rank=0, world_size=1)
    for epoch in range(killed_run.EPOCHS):
        unbroken = [[epoch, indices.tolist(), draws.tolist()] for indices, draws in loader]
        *whole, last = [step for step in steps if step[0][0] == epoch]
        # Up to the last step: the same batches in the same order, with the same augmentations.
        batches = [batch for step in whole for batch in step]
        assert batches == unbroken[: len(batches)]
        # The last is dealt out by samples, and topped up from the epoch's start.
        rest = [index for batch in unbroken[len(batches) :] for index in batch[1]]
        padding = -len(rest) % len(last)
        drawn = [index for batch in last for index in batch[1]]
        for index in rest:
            drawn.remove(index)
        assert len(drawn) == padding == (2 if epoch == 0 else 0)
        assert set(drawn) <= set(unbroken[0][1])


@pytest.mark.needs("torch", "paddle")
def test_new_weights_on_two_torch_ranks_then_a_new_source_on_three_of_paddle(tmp_path):
    before = run_until_killed(tmp_path, "torch", 2, step=11, script=changed_run)
    launch("paddle", 3, tmp_path, changed_run.__file__, "paddle", 0)
    after = logged_steps(tmp_path, "paddle", 3)

    def drawn(steps, name):
        samples = changed_run.SOURCES[name]
        return [sample for step in steps for batch in step for sample in batch if sample in samples]

    def counts(steps):
        return [len(drawn(steps, name)) for name in changed_run.SOURCES]

    # Each change holds from the very next step, whatever the workers had prefetched.
    assert [counts([step]) for step in before] == (
        [[6, 2, 0]] * 2 + [[2, 6, 0]] * 5 + [[4, 4, 0]] * 2
    )
    assert counts(after) == [72, 36, 72]
    assert {len(batch) for step in after for batch in step} == {5}
    plan = changed_run.make_plan({"web": 1, "code": 1, "math": 1}, 6, until=600)
    unbroken = [[batch.tolist()] for batch in us.loader(plan.dataset, plan, backend="numpy")]
    for name, samples in changed_run.SOURCES.items():
        order = drawn(before + after, name)
        assert len(order) > len(samples)
        assert order == drawn(unbroken, name)[: len(order)]


@pytest.mark.needs("torch", "paddle", "trainers")
def test_streams_in_parts_on_two_torch_ranks_then_three_of_paddle(tmp_path):
    from tests.distributed import streamed_run

    streamed_run.write_files(tmp_path)
    steps = run_until_killed(tmp_path, "torch", 2, step=17, script=streamed_run)
    launch("paddle", 3, tmp_path, streamed_run.__file__, "paddle", 0)
    steps += logged_steps(tmp_path, "paddle", 3)

    assert list(map(len, steps)) == [2] * 15 + [3] * 14
    batches = [batch for step in steps for batch in step]
    assert batches == list(streamed_run.make_loader(tmp_path, "numpy", rank=0, world_size=1))
    # The books are in their first pass. The shards have had a whole one, and are in their second.
    texts = [text for batch in batches for text in batch]
    books = [text for text in texts if text.startswith("book")]
    assert len(books) == len(set(books)) == 96
    assert len(set(texts)) - 96 == streamed_run.FILES * streamed_run.ROWS


@pytest.mark.needs("torch", "trainers")
def test_a_folder_with_truncated_images_resumes_to_the_same_batches(tmp_path):
    script = Path(__file__).with_name("damaged_images.py")
    noise, cut_short = np.random.default_rng(0), {"cats03", "cats17", "cats30", "dogs02"}
    for name, count in [("cats", 48), ("dogs", 9)]:
        (tmp_path / name).mkdir()
        for path in (tmp_path / name / f"{name}{number:02}.jpg" for number in range(count)):
            Image.fromarray(noise.integers(0, 255, (32, 32, 3), dtype="uint8")).save(path)
            if path.stem in cut_short:
                path.write_bytes(path.read_bytes()[:800])

    output = launch("torch", 2, tmp_path, script, 0)
    unbroken = reports(tmp_path, 2)
    (tmp_path / "checkpoint.pt").unlink()
    with Launch("torch", 2, tmp_path, script, 5) as run:
        while len(files := list(tmp_path.glob("*.pid"))) < 2:
            assert run.process.poll() is None, run.output()
            time.sleep(0.05)
        for file in files:
            os.kill(int(file.read_text()), signal.SIGKILL)
    assert list(map(len, reports(tmp_path, 2))) == [5, 5]
    launch("torch", 2, tmp_path, script, 0)

    assert reports(tmp_path, 2) == unbroken
    batches = [names for log in unbroken for names, *_ in log]
    assert [[name[:4] for name in names] for names in batches] == [["cats"] * 3 + ["dogs"]] * 32
    assert not cut_short & {name for names in batches for name in names}
    assert "image file is truncated" in output
