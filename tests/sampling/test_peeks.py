"""A peek is a loop that is left after one batch."""

import itertools

import pytest

import unisample as us

SHUFFLED = us.Batches(40, 4, shuffle=True)


def load(plan, data=None, **options):
    data = range(plan.size) if data is None else data
    return us.loader(data, plan, backend="numpy", collate_fn=list, **options)


def epoch(number, plan=SHUFFLED):
    return [plan.batch(j, number).tolist() for j in range(plan.num_batches())]


def resumed(state, plan):
    (loader := load(plan)).load_state_dict(state)
    return list(loader)


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_peek_leaves_no_trace_in_a_state_once_another_loop_has_begun(is_kept, fails):
    class Failing(list):
        divisor = 1

        def __getitem__(self, index):
            return index // self.divisor

    data, plan = Failing(range(8)), us.Batches(8, 2)
    loader = load(plan, data)
    peek = iter(loader)
    next(peek)
    if not is_kept:
        del peek
    batches = iter(loader)
    if fails:
        data.divisor = 0
        with pytest.raises(ZeroDivisionError):
            next(batches)
    assert resumed(loader.state_dict(), plan) == epoch(0, plan)


def test_a_first_batch_that_is_trained_on_is_in_the_state():
    loader = load(SHUFFLED)
    next(iter(loader))
    assert resumed(loader.state_dict(), SHUFFLED) == epoch(0)[1:]


def test_a_peek_at_each_step_gives_other_batches():
    loader = load(SHUFFLED)
    seen = [next(iter(loader)) for _ in range(10)]
    assert seen == [epoch(number)[0] for number in (0, *range(9))]


def test_set_epoch_after_peeks_keeps_a_loaded_position():
    first, second = load(SHUFFLED), load(SHUFFLED)
    list(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    for _ in range(3):
        next(iter(second))
    second.set_epoch(0)
    assert list(second) == epoch(0)[3:]


@pytest.mark.parametrize("world_size", [1, 2])
def test_peeks_inside_a_loop_differ_and_leave_the_next_epoch(world_size):
    loader = load(SHUFFLED, rank=0, world_size=world_size)
    peeks = [tuple(next(iter(loader))) for step, _ in enumerate(loader) if step]
    assert len(set(peeks)) == len(peeks) - 1
    assert list(loader) == epoch(1)[::world_size]


def test_two_peeks_on_several_ranks_are_refused_and_the_way_out_works():
    loader = load(SHUFFLED, rank=1, world_size=2)
    for _ in range(2):
        next(iter(loader))
    with pytest.raises(ValueError, match="keep one iterator"):
        list(loader)
    loader.set_epoch(0)
    assert list(loader) == epoch(0)[1::2]


def test_a_streams_last_loop_of_one_batch_is_no_peek_before_a_later_epoch():
    def make():
        mix = us.StreamMix([us.Source(range(1000), 1)], 2, until=100)
        return us.loader(mix, backend="numpy", collate_fn=list)

    first, second = make(), make()
    seen = list(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    for number, steps in enumerate([1, 4]):
        second.set_epoch(number)
        seen += itertools.islice(second, steps)
    assert seen == [[n, n + 1] for n in range(0, 16, 2)]
