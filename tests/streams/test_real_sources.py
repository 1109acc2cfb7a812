"""Files read line by line, and Hugging Face's streaming datasets, on every backend."""

import itertools
import json

import pytest

import unisample as us
from tests.strategies import flat


class Lines:
    def __init__(self, path):
        self.path = path

    def __iter__(self):
        with open(self.path) as lines:
            yield from map(str.strip, lines)


class Files:
    def __init__(self, paths):
        self.paths = paths

    def __call__(self, shard):
        return itertools.chain(*map(Lines, self.paths[shard.number :: shard.total]))


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{number}.txt" for number in range(5)]
    for number, path in enumerate(paths):
        path.write_text("".join(f"file {number} line {n}\n" for n in range(9 + number)))
    return paths


def broken_run(mix, backend, num_workers):
    """All that two ranks see of an epoch that is saved after two steps, and resumed."""
    seen = []
    for rank in (0, 1):
        options = {"backend": backend, "rank": rank, "world_size": 2, "num_workers": num_workers}
        first, second = (us.loader(mix.dataset, mix, **options) for _ in range(2))
        seen += itertools.islice(first, 2)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        seen += second
    return seen


@pytest.mark.parametrize("sharded", [False, True])
def test_files(backend, paths, sharded):
    streams = [Files(paths[:4]), Lines(paths[4])] if sharded else map(Lines, paths)
    mix = us.StreamMix([us.Source(stream, 1) for stream in streams], 4, until="each_once")
    assert sorted(flat(broken_run(mix, backend, 2))) == sorted(flat(map(Lines, paths)))


@pytest.fixture
def streaming(paths, tmp_path):
    import datasets

    # load_dataset would report the download to the hub; this reads the files and nothing else.
    return datasets.IterableDataset.from_text(
        list(map(str, paths)), cache_dir=str(tmp_path / "cache")
    )


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("num_workers", [0, 2])
def test_hugging_face(backend, paths, streaming, num_workers):
    mix = us.StreamMix([us.Source(streaming, 1)], 4)
    seen = flat(batch["text"] for batch in broken_run(mix, backend, num_workers))
    assert sorted(seen) == sorted(flat(map(Lines, paths)))


@pytest.mark.needs("trainers")
def test_hugging_face_resumes_by_its_own_state_and_then_starts_again_whole(paths, streaming):
    first, second = (us.StreamMix([us.Source(streaming, 1)], 11, until=110) for _ in range(2))
    seen = list(itertools.islice(first, 2))
    state = json.loads(json.dumps(first.state_dict()))
    assert "examples_iterable" in json.dumps(state)
    second.load_state_dict(state)
    assert [row["text"] for row in flat([*seen, *second])] == flat(map(Lines, paths)) * 2
