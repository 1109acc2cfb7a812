from hypothesis import assume, given
from hypothesis import strategies as st

import unisample as us
from unisample.loading.sharding import rank_batches
from unisample.world import World


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_a_stream_is_cut_as_a_sampler_cuts_a_plan(size, batch_size, ranks, drop_last):
    assume(not drop_last or size >= batch_size * ranks)
    plan = us.Batches(size, batch_size, drop_last=drop_last)
    for rank in range(ranks):
        batches = rank_batches(iter(range(size)), batch_size, drop_last, World(rank, ranks))
        expected = us.batch_sampler(plan, backend="numpy", rank=rank, world_size=ranks)
        assert list(batches) == list(expected)
