"""A bare sampler in torchdata's `StatefulDataLoader`, and a Hugging Face stream in workers."""

import copy

import pytest

import unisample as us
from tests.backends.native import expected, lists

pytestmark = pytest.mark.needs("torch", "trainers")
PLAN = us.Batches(11, 2, shuffle=True, seed=8)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}], ids=str
)
def test_a_stateful_loader_resumes_from_any_place(options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        sampler = us.batch_sampler(PLAN, backend="torch")
        return StatefulDataLoader(range(11), batch_sampler=sampler, **options)

    def resumed(state, loops):
        loader = make()
        loader.load_state_dict(state)
        return [lists(loader) for _ in range(loops)]

    loader = make()
    assert lists(loader) == expected(0, PLAN)
    batches = iter(loader)
    states = [copy.deepcopy(loader.state_dict())]
    states += [copy.deepcopy(loader.state_dict()) for _ in batches]
    for step in (0, 1, 5, 6):
        assert resumed(states[step], 2) == [expected(1, PLAN)[step:], expected(2, PLAN)]
    assert resumed(loader.state_dict(), 2) == [expected(2, PLAN), expected(3, PLAN)]


def test_a_hugging_face_stream_does_not_shard_itself_again():
    import datasets

    def rows(starts):
        yield from ({"x": start + step} for start in starts for step in range(3))

    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"starts": [0, 3, 6, 9]})
    loader = us.loader(us.StreamMix([us.Source(stream, 1)], 3), backend="torch", num_workers=2)
    assert [x for batch in loader for x in batch["x"].tolist()] == [*range(12)]
