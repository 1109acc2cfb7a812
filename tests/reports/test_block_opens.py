import pytest

import unisample as us


def report(readers=8, run=None, weights=None, rotate=False, blocks=128):
    shuffle = us.Blocks(200, readers=readers, run=run)
    plan = us.Batches(200 * blocks, 16, shuffle=shuffle)
    if weights:
        sources = [
            us.Source(200 * blocks, weights[0], shuffle=shuffle),
            us.Source(10**5, weights[1]),
        ]
        plan = us.Mix(sources, 16, until=51_200)
    return plan, us.inspect(plan, world_size=4, num_workers=2, rotate=rotate)


@pytest.mark.parametrize("options", [{}, {"readers": 1}, {"readers": 4}])
def test_the_figure_is_what_the_workers_open(options):
    plan, found = report(**options)
    opened = {
        (rank, step % 2, index // 200)
        for rank in range(4)
        for step, batch in enumerate(
            us.batch_sampler(plan, backend="numpy", rank=rank, world_size=4)
        )
        for index in batch
    }
    assert found.sources[0].block_opens == len(opened) / 128
    assert f"opened {len(opened) / 128:.3g} times a pass" in str(found)


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ({"readers": 1}, "Pass readers=8", {}),
        ({"run": 5}, "Pass run=16", {"run": 16}),
        ({"rotate": True}, "Leave it out", {}),
        ({"weights": (2, 1)}, "make it a whole number", {"weights": (3, 1)}),
        ({"readers": 1, "blocks": 6}, "smaller ones", {}),
        ({"readers": 1, "blocks": 11}, "readers=8 to its Blocks, and store it in smaller", {}),
        ({"readers": 64, "blocks": 259}, "Pass readers=8 to its Blocks.", {"blocks": 259}),
        ({"weights": (2, 1)}, "Or pass readers=1 ", {"weights": (3, 1)}),
    ],
)
def test_the_advice_mends_it(wrong, advice, mended):
    assert [advice in w for w in report(**wrong)[1].warnings if "Each block" in w] == [True]
    assert report(**mended)[1].sources[0].block_opens < 1.25


def three(weights=(48, 15, 1), readers=4, **options):
    blocks = us.Blocks(200, readers=readers)
    sources = [us.Source(25_600, weights[0], shuffle=blocks), us.Source(10**5, weights[1])]
    return us.Mix([*sources, us.Source(10**5, weights[2])], 32, until=32_768, **options)


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ({}, "a whole number of samples", {"weights": (48, 14, 2)}),
        ({"by": "batch"}, "run_length=4 to the Mix", {"by": "batch", "run_length": 4}),
    ],
)
def test_ranks_without_a_source_are_mended_without_opening_more_blocks(wrong, advice, mended):
    found = [w for w in us.inspect(three(**wrong), world_size=4).warnings if "never reaches" in w]
    assert {advice in warning and "Pass rotate" not in warning for warning in found} == {True}
    assert us.inspect(three(**mended), world_size=4).warnings == ()


def test_the_other_sources_rounding_may_move_a_whole_share():
    def warnings(*others):
        own = us.Source(12_800, 3 * sum(others), shuffle=us.Blocks(100, readers=4))
        plan = us.Mix(
            [own, *(us.Source(10**6, 29 * weight) for weight in others)], 32, until=32_000
        )
        return us.inspect(plan, world_size=4).warnings

    assert "a fixed, whole number of samples in a batch." in warnings(20, 3, 45, 47)[0]
    assert warnings(5, 1, 11, 12) == ()


def test_a_mix_by_batch_needs_a_run_for_each_process():
    def warnings(**options):
        return us.inspect(three(by="batch", **options), world_size=4, num_workers=2).warnings

    assert warnings(run_length=4)[0].endswith(
        "run_length=8 to the Mix, and readers=8 to its Blocks."
    )
    assert warnings(run_length=4, readers=8)[0].endswith("Pass run_length=8 to the Mix.")
    assert warnings(run_length=8, readers=8) == ()


def test_other_plans_have_no_figure():
    assert us.inspect(us.Batches(9, 3, shuffle=True)).sources[0].block_opens is None


def test_one_block_for_each_rank_is_enough():
    def inspect(readers):
        plan = us.Batches(8000, 32, shuffle=us.Blocks(1000, readers=readers))
        return us.inspect(plan, world_size=8)

    assert inspect(1).warnings[0].endswith("Pass readers=8 to its Blocks.")
    assert (inspect(8).sources[0].block_opens, inspect(8).warnings) == (1, ())
