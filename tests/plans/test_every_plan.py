"""The properties that every plan has."""

import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import PLANS, batches_of, build_sampler, flat, sampler

pytestmark = [
    pytest.mark.parametrize("kind", PLANS),
    # Generated Blocks seldom have the readers that suit the ranks.
    pytest.mark.filterwarnings("ignore:Each block"),
]
tails = st.sampled_from(["pad", "drop", "exact"])


def lists(plan, epoch):
    """An epoch's batches as a sampler writes them."""
    return [[i if isinstance(i, int) else tuple(i) for i in b] for b in batches_of(plan, epoch)]


@given(data=st.data(), epoch=st.integers(0, 3))
@settings(max_examples=30)
def test_a_batch_is_a_pure_function_of_the_plan(kind, data, epoch):
    plan = data.draw(PLANS[kind])
    twin, batches = pickle.loads(pickle.dumps(plan)), batches_of(plan, epoch)
    for j in reversed(range(len(batches))):
        twin.batch(0, epoch + 1)
        batch = twin.batch(j, epoch)
        assert batch.dtype == np.int64
        assert batch.tolist() == batches[j] != []
        assert batch.reshape(len(batch), -1)[:, -1].min() >= 0
        assert batch.reshape(len(batch), -1)[:, -1].max() < plan.size
        batch[...] = -1  # the caller's to keep
    assert batches_of(twin, epoch) == batches
    if plan.batch_size is not None:
        assert {len(batch) for batch in batches[:-1]} <= {plan.batch_size}
    assert type(plan).__name__ in repr(plan)
    with pytest.raises(us.UnisampleError, match="not a batch"):
        us.Plan.batch(plan, len(batches), epoch)
    with pytest.raises(us.UnisampleError, match="can't be changed"):
        plan.seed = 1


@given(data=st.data(), world=st.integers(1, 5), tail=tails)
@settings(max_examples=50)
def test_ranks_take_the_batches_in_turn_and_share_the_last_step(kind, data, world, tail):
    plan = data.draw(PLANS[kind])
    samplers = [build_sampler(plan, rank, world, tail) for rank in range(world)]
    for epoch in range(2):
        lengths = [len(s) for s in samplers]
        ranks = [list(s) for s in samplers]
        assert [len(steps) for steps in ranks] == lengths
        assert all(batch for steps in ranks for batch in steps)
        batches = lists(plan, epoch)
        by_samples = plan.stream_length is not None and not plan.drop_last
        whole = (len(flat(batches)) // plan.batch_size if by_samples else len(batches)) // world
        for rank, steps in enumerate(ranks):
            assert steps[:whole] == batches[rank : whole * world : world]
            assert len(steps) <= whole + 1
        last, left = flat(steps[whole:] for steps in ranks), batches[whole * world :]
        if tail == "drop" or not left:
            assert last == []
            continue
        given_, owed = (flat(last), flat(left)) if by_samples else (last, left)
        if by_samples:
            assert max(map(len, last)) - min(map(len, last)) <= (tail == "exact")
        assert not Counter(map(str, owed)) - Counter(map(str, given_))
        assert len(given_) - len(owed) == (-len(owed) % world if tail == "pad" else 0)
        assert tail == "exact" or len(set(lengths)) == 1


@given(data=st.data(), world=st.integers(1, 3), tail=tails)
@settings(max_examples=15)
def test_resuming_twice_at_every_position_gives_the_unbroken_run(kind, data, world, tail):
    plan = data.draw(PLANS[kind].filter(lambda plan: plan.num_batches() <= 10 * world))
    rank = data.draw(st.integers(0, world - 1))

    def run(state, epochs=3):
        """Each batch to the end of the run, with the state after it."""
        resumed = build_sampler(plan, rank, world, tail)
        if state is not None:
            text = json.dumps(state)
            assert len(text) < 1024
            resumed.load_state_dict(json.loads(text))
        while resumed.epoch < epochs:
            for batch in resumed:
                yield batch, resumed.state_dict()
            yield None, resumed.state_dict()

    def given_(events):
        return [batch for batch, _ in events if batch is not None]

    unbroken = list(run(None))
    for at, (_, state) in enumerate(unbroken):
        before = list(itertools.islice(run(state), 1 + at % 2))
        after = list(run(before[-1][1])) if before else []
        assert given_(before + after) == given_(unbroken[at + 1 :])


@given(data=st.data(), old=st.integers(1, 4), new=st.integers(1, 4), steps=st.integers(1, 3))
@settings(max_examples=25)
@pytest.mark.filterwarnings("ignore:The state is .* fall into two runs")
def test_a_state_is_the_same_on_every_rank_and_loads_on_any_number(kind, data, old, new, steps):
    plan = data.draw(PLANS[kind].filter(lambda plan: not plan.drop_last))
    steps = min(steps, (plan.num_batches() - 1) // old)
    samplers = [sampler(plan, rank, old, "exact") for rank in range(old)]
    seen = flat(flat(itertools.islice(s, steps) for s in samplers))
    states = [s.state_dict() for s in samplers]
    assert states == states[:1] * old
    for rank in range(new):
        resumed = sampler(plan, rank, new, "exact")
        resumed.load_state_dict(states[0])
        seen += flat(resumed)
    assert sorted(seen) == sorted(flat(lists(plan, 0)))
