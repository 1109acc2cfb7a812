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
        plan = us.Mix(sources, 16, until=50_000)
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
        ({"readers": 1, "blocks": 8}, "smaller ones", {}),
    ],
)
def test_the_advice_mends_it(wrong, advice, mended):
    assert [advice in w for w in report(**wrong)[1].warnings if "Each block" in w] == [True]
    assert report(**mended)[1].sources[0].block_opens < 1.25


def test_other_plans_have_no_figure():
    assert us.inspect(us.Batches(9, 3, shuffle=True)).sources[0].block_opens is None
