"""Files read line by line, Hugging Face's streaming datasets and WebDataset's shards."""

import itertools
import json

import pytest

import unisample as us
from tests.strategies import flat
from tests.streams.sources import alone, epoch_in_legs, load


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
        first, second = (us.loader(mix.dataset, mix, tail="exact", **options) for _ in range(2))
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


@pytest.fixture
def rows(tmp_path):
    """A Hugging Face stream of the numbers to 200, from four files."""
    import datasets

    paths = [tmp_path / f"{number}.jsonl" for number in range(4)]
    for number, path in enumerate(paths):
        path.write_text("".join(f'{{"n": {n}}}\n' for n in range(50 * number, 50 * number + 50)))
    return datasets.IterableDataset.from_json(list(map(str, paths)), cache_dir=str(tmp_path / "c"))


def numbers(items):
    return [int(item["n"]) for item in items]


ALL = list(range(200))


@pytest.mark.needs("trainers")
def test_hugging_face_in_order_resumes_by_its_own_state_and_stays_in_order(rows):
    reads = []
    counted = rows.map(lambda row: reads.append(row) or row)
    first, second = (alone(counted, 10, until=400) for _ in range(2))
    seen = list(itertools.islice(first, 18))
    state = json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    reads.clear()
    assert numbers(flat([*seen, *second])) == ALL * 2
    assert len(reads) < 220 + 80


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("workers", [0, 2])
def test_hugging_face_shuffled_has_a_new_order_each_pass_and_stays_as_it_was(rows, workers):
    shuffled = rows.shuffle(seed=0, buffer_size=50)
    before = numbers(shuffled)
    seen = numbers(flat(load(alone(shuffled, 10, until=600), num_workers=workers)))
    passes = [seen[at : at + 200] for at in (0, 200, 400)]
    assert [sorted(one) for one in passes] == [ALL] * 3
    assert len(set(map(tuple, passes))) == 3
    assert (shuffled.epoch, numbers(shuffled), passes[0]) == (0, before, before)


@pytest.mark.needs("trainers")
@pytest.mark.parametrize(("world", "workers"), [(1, 0), (2, 2)])
@pytest.mark.parametrize("is_callable", [False, True])
def test_hugging_face_shuffled_resumes_whole(rows, world, workers, is_callable):
    from datasets.distributed import split_dataset_by_node

    def part(shard):
        own = split_dataset_by_node(rows, shard.number, shard.total)
        return own.shuffle(seed=shard.seed, buffer_size=50)

    data = part if is_callable else rows.shuffle(seed=0, buffer_size=50)
    legs = [(workers, 10 // world), (workers, None)]
    assert sorted(numbers(epoch_in_legs(lambda: alone(data, 10), legs, world))) == ALL


@pytest.mark.needs("trainers")
def test_hugging_face_with_a_buffer_in_a_rare_source_resumes_whole(rows):
    import datasets

    rare = rows.take(40).shuffle(seed=0, buffer_size=20)
    both = datasets.interleave_datasets(
        [rare, rows.skip(40)], [0.02, 0.98], seed=1, stopping_strategy="all_exhausted"
    )
    expected = numbers(itertools.islice(both, 600))
    legs = [(0, 13)] * 4 + [(0, None)]
    assert numbers(epoch_in_legs(lambda: alone(both, 10, until=600), legs)) == expected


@pytest.mark.needs("trainers")
def test_hugging_face_that_shards_itself_or_has_no_seed_is_refused_on_ranks(rows):
    import numpy as np
    from datasets.distributed import split_dataset_by_node

    with pytest.raises(us.UnisampleError, match=r"split_dataset_by_node\(dataset, shard.number"):
        load(alone(split_dataset_by_node(rows, 0, 2)), 0, 2)
    if np.__version__ >= "2":
        with pytest.raises(us.UnisampleError, match="without a seed"):
            load(alone(rows.shuffle()), 0, 2)


@pytest.mark.needs("trainers")
def test_hugging_face_rows_that_are_cut_off_after_a_shuffle_stay_out(rows):
    import datasets

    shuffled = rows.shuffle(seed=0, buffer_size=20)
    training = numbers(shuffled.skip(20))
    mixed = datasets.interleave_datasets([rows, rows], [0.5, 0.5], seed=1)
    for data, expected in [(shuffled.skip(20), training), (mixed, numbers(mixed))]:
        mix = alone(data)
        assert [numbers(flat(mix)) for _ in range(3)] == [expected] * 3
    with pytest.warns(us.UnisampleWarning, match="one order on every pass"):
        assert sorted(numbers(flat(alone(shuffled.skip(20).shuffle(seed=1))))) == sorted(training)


@pytest.mark.needs("trainers")
def test_hugging_face_in_a_callable_with_the_wrong_seed(rows):
    from datasets.distributed import split_dataset_by_node

    def run(seed):
        def part(shard):
            return split_dataset_by_node(rows, shard.number, shard.total).shuffle(seed=seed(shard))

        return list(load(alone(part, until=400), num_workers=2))

    with pytest.raises(us.UnisampleError, match=r"different seeds.*seed=shard\.seed"):
        run(lambda shard: shard.seed + shard.number)
    with pytest.warns(us.UnisampleWarning, match=r"same way on every pass.*seed=shard\.seed"):
        run(lambda _: 0)


@pytest.mark.needs("trainers")
def test_hugging_face_from_a_released_state(rows):
    def resumed(source, taken):
        state = (loader := load(alone(shuffled, 10))).state_dict()
        place = [0, taken, taken, source.state_dict()]
        state["position"] |= {"marks": [[0, taken, taken, [], [place]]], "steps": taken // 10}
        loader.load_state_dict(state)
        return numbers(flat(loader))

    shuffled, first, second = (rows.shuffle(seed=0, buffer_size=20) for _ in range(3))
    seen = numbers(itertools.islice(first, 60))
    assert sorted(seen + resumed(first, 60)) == ALL
    second.load_state_dict(first.state_dict())  # which drops the buffer, as new workers did
    list(itertools.islice(second, 60))
    first.load_state_dict(second.state_dict())
    with pytest.warns(us.UnisampleWarning, match="lost its shuffle buffer before"):
        assert resumed(second, 120) == numbers(first)


@pytest.mark.needs("torch", "trainers")
def test_torchdatas_loader_as_a_source():
    from torchdata.stateful_dataloader import StatefulDataLoader

    source = StatefulDataLoader(range(200), batch_size=None)
    legs = [(0, 9), (0, None)]
    assert epoch_in_legs(lambda: alone(source, 10, until=400), legs) == ALL * 2


@pytest.fixture
def shards(tmp_path):
    import webdataset

    urls = [str(tmp_path / f"{number}.tar") for number in range(5)]
    for number, url in enumerate(urls):
        with webdataset.TarWriter(url) as writer:
            for n in range(40 * number, 40 * number + 40):
                writer.write({"__key__": f"{n:04}", "n": str(n).encode()})
    return urls


@pytest.mark.needs("trainers")
@pytest.mark.parametrize(("world", "workers"), [(1, 0), (2, 0), (2, 2)])
def test_webdataset_by_the_manuals_recipe(shards, world, workers):
    import webdataset

    def read(url):
        return webdataset.WebDataset([url], shardshuffle=False, nodesplitter=None)

    def part(shard):
        return webdataset.shuffle(30, seed=shard.seed + shard.number)(shard.split(shards, read))

    legs = [(workers, 4), (workers, None)]
    assert sorted(numbers(epoch_in_legs(lambda: alone(part, 10), legs, world))) == ALL
    mix = alone(part)
    assert numbers(flat(mix)) != numbers(flat(mix))


@pytest.mark.needs("trainers")
def test_webdataset_as_it_is_usually_written_works_or_is_refused(shards):
    import webdataset

    def usual(**options):
        return webdataset.WebDataset(shards, shardshuffle=False, **options)

    assert numbers(flat(load(alone(usual()), num_workers=2))) == ALL
    counting = usual().compose(webdataset.detshuffle(50, seed=3))
    seen = numbers(epoch_in_legs(lambda: alone(counting, 10, until=600), [(2, 27), (0, None)]))
    assert seen == numbers([*counting, *counting, *counting])
    with pytest.raises(us.UnisampleError, match="another order"):
        list(load(alone(usual().shuffle(50)), num_workers=2))
    with pytest.raises(us.UnisampleError, match=r"split_by_node.*shard\.split"):
        load(alone(usual(nodesplitter=webdataset.split_by_node)), 0, 2)
