"""A bare sampler in torchdata's `StatefulDataLoader`, and a Hugging Face stream in workers."""

import copy
import itertools

import pytest

import unisample as us
from tests.backends.native import expected, lists
from tests.integrations.loaders import by_hand, changing_loader, mix, reweigh, skip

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


def stateful(plan, workers=0, state=None):
    from torchdata.stateful_dataloader import StatefulDataLoader

    sampler = us.batch_sampler(plan, backend="torch", allow_changes=True)
    batches = StatefulDataLoader(plan.dataset, batch_sampler=sampler, num_workers=workers)
    if state is not None:
        batches.load_state_dict(state)
    return batches


def first(count, batches, at=None):
    """That many batches from epoch to epoch, with `at` after those steps."""
    seen = []
    for batch in itertools.chain.from_iterable(itertools.repeat(batches)):
        seen.append(batch.tolist())
        (at or {}).get(len(seen), id)(batches.batch_sampler)
        if len(seen) == count:
            return seen


@pytest.mark.parametrize("step", [1, 3, 5, 6])
def test_a_stateful_loader_saves_skips_and_changes(step):
    at, batches = {1: reweigh, 3: skip(5)}, stateful(mix())
    run = by_hand(changing_loader(), at)[0]
    assert first(step, batches, at) == run[:step]
    later = {key - step: action for key, action in at.items()}
    assert first(6, stateful(mix(), 0, batches.state_dict()), later) == run[step : step + 6]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("changed", [{"math": 1, "code": 1}, {"until": 20}], ids=str)
def test_a_stateful_loader_restarts_with_another_mix(workers, changed):
    batches, ours = stateful(mix(), workers), by_hand(changing_loader())[1]
    states = [copy.deepcopy(batches.state_dict()) for _ in batches]
    for step, state in [(2, states[1]), (5, states[4]), (5, batches.state_dict())]:
        (expected := changing_loader(mix(**changed))).load_state_dict(ours[step])
        assert first(7, stateful(mix(**changed), workers, state)) == first(7, expected)


@pytest.mark.parametrize("action", [reweigh, skip(1)], ids=["set_weights", "skip"])
def test_a_change_that_a_stateful_loaders_workers_would_delay_is_refused(action):
    with pytest.raises(ValueError, match="reads ahead"):
        first(1, stateful(mix(), 1), {1: action})


@pytest.mark.parametrize("workers", [0, 1])
def test_the_private_name_that_we_use_is_there(workers):
    batches = iter(stateful(mix(), workers))
    assert type(batches).__module__ == "torchdata.stateful_dataloader.stateful_dataloader"
    assert batches._num_workers == workers
