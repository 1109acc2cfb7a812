import multiprocessing
import os
import pickle
import re
import signal

import numpy as np
import pytest

import unisample as us
from tests.frozen.packed import summary
from tests.workers.processes import linux_only
from unisample.data import packed

LENGTHS = np.random.default_rng(0).integers(1, 30, 300)
DATA = [list(range(length)) for length in LENGTHS]


def rows(cache=None, lengths=LENGTHS, row_length=64, **options):
    return us.Packed(DATA, lengths, row_length, cache=cache, **options)


def state(rows):
    return us.batch_sampler(us.Batches(rows, 2), backend="numpy").state_dict()


def files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix != ".lock")


@pytest.mark.parametrize("options", [{}, {"split": True, "blocks": [100, 0, 200]}], ids=str)
def test_it_is_made_once_and_is_the_same(tmp_path, monkeypatch, options):
    plain, made = rows(**options), rows(tmp_path / "new" / "folder", **options)
    monkeypatch.setattr(packed, "_packing", None.__eq__)
    for lengths in (LENGTHS.tolist(), LENGTHS.astype("uint8"), LENGTHS.astype(float)):
        again = rows(str(tmp_path / "new" / "folder"), lengths, **options)
        for each in (made, again):
            assert (summary(each), each.fill, state(each)) == (
                summary(plain),
                plain.fill,
                state(plain),
            )


def test_all_that_it_depends_on_gives_another_file(tmp_path):
    swapped = LENGTHS[[1, 0, *range(2, 300)]]
    changes = [{}, {"lengths": swapped}, {"row_length": 65}, {"seed": 1}, {"split": True}]
    for change in [*changes, {"blocks": 100}, {"blocks": 150}]:
        assert state(rows(tmp_path, **change)) == state(rows(**change))
    rows(tmp_path, pad=1, labels=True, exclude=[3])
    assert len(files(tmp_path)) == 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:100],
        lambda content: content[:-8],
        lambda content: content[:2000] + bytes([content[2000] ^ 1]) + content[2001:],
        lambda content: b"x" + content[1:],
    ],
)
def test_a_damaged_file_is_made_again(tmp_path, damage):
    rows(tmp_path)
    (path,) = files(tmp_path)
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert summary(rows(tmp_path)) == summary(rows())
    assert path.read_bytes() == whole


def test_a_file_under_anothers_name_is_not_used(tmp_path):
    rows(tmp_path / "a"), rows(tmp_path / "b", seed=1)
    files(tmp_path / "b")[0].replace(files(tmp_path / "a")[0])
    assert summary(rows(tmp_path / "a")) == summary(rows())


@linux_only
def test_of_eight_ranks_one_makes_it_and_all_map_that_file(tmp_path, monkeypatch):
    context, make = multiprocessing.get_context("fork"), packed._packing
    start, said = context.Barrier(8), context.SimpleQueue()
    monkeypatch.setattr(packed, "_packing", lambda *given: said.put("made") or make(*given))

    def rank():
        start.wait()
        own = rows(tmp_path)
        with open("/proc/self/maps") as maps:
            (line,) = [line for line in maps if str(tmp_path) in line]
        said.put((summary(own)["digest"], *line.split()[4:]))

    ranks = [context.Process(target=rank) for _ in range(8)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    (path,) = files(tmp_path)
    expected = summary(rows(tmp_path))["digest"], str(path.stat().st_ino), str(path)
    assert [said.get() for _ in range(9)] == ["made", *[expected] * 8]
    assert said.empty()


@linux_only
def test_a_writer_that_is_killed_leaves_nothing_in_the_way(tmp_path):
    def write():
        os.fsync = lambda _file: os.kill(os.getpid(), signal.SIGKILL)
        rows(tmp_path)

    writer = multiprocessing.get_context("fork").Process(target=write)
    writer.start()
    writer.join()
    assert [path.suffix for path in files(tmp_path)] == [".part"]
    assert summary(rows(tmp_path)) == summary(rows())
    assert [path.suffix for path in files(tmp_path)] == [".packing"]


def test_a_worker_gets_the_files_name(tmp_path):
    cached = us.Packed(range(10**4), np.ones(10**4), 64, cache=tmp_path)
    pickled = pickle.dumps(cached)
    assert len(pickled) < 2000
    assert pickle.loads(pickled).members(5).tolist() == cached.members(5).tolist()


def test_refusals(tmp_path):
    (tmp_path / "file").touch()
    for options, message in [
        ({"cache": True}, "cache=True is not a path"),
        ({"cache": tmp_path / "file"}, "can't be written to"),
        ({"cache": tmp_path / "ok", "lengths": -LENGTHS}, "lengths["),
        ({"cache": tmp_path / "ok", "row_length": 5}, "Pass split=True"),
    ]:
        with pytest.raises(us.UnisampleError, match=re.escape(message)):
            rows(**options)
    assert files(tmp_path / "ok") == []
