import itertools
from collections import Counter

import pytest

import unisample as us
from tests.compat.helpers import People, epoch_of, flat
from tests.compat.paddleclas.helpers import IDENTITY, head, on, on_ranks, one
from unisample.compat.paddleclas import (
    PKSampler,
    build_loader,
)


@pytest.mark.parametrize(("name", "k"), [("PK", 2), ("RandomIdentity", 4), ("Naive", 4)])
def test_identity_samplers_are_sharded(sections, name, k):
    people, config = People(), sections[name]["sampler"]
    zero, other = (head(sampler, 6) for sampler in on_ranks(people, config))
    assert flat(zip(zero, other, strict=True)) == head(one(people, config), 12)
    for batch in zero + other:
        assert list(Counter(people.labels[i] for i in batch).values()) == [k] * (8 // k)


def test_pk_weights(sections):
    people = People(1200)
    people.labels = [f"person {11 - label}" for label in people.labels]
    seen = Counter(people.labels[i] for i in flat(one(people, sections["PK"]["sampler"])))
    assert [seen[f"person {11 - at}"] for at in range(12)] == [200] * 2 + [100] * 8 + [0] * 2
    people.labels = [min(i // 100, 9) for i in range(1200)]
    for method, last in (("sample_avg_prob", 300), ("id_avg_prob", 120)):
        sampler = PKSampler(people, 4, 2, sample_method=method, backend="numpy")
        assert sum(people.labels[i] == 9 for i in flat(sampler)) == last


def test_lengths(sections):
    identity = sections["RandomIdentity"]["sampler"]
    assert [len(s) for s in on_ranks(People(), {**identity, "max_iters": 50})] == [50, 50]
    assert len(one(People(120), identity)) == 12  # two whole fours for each of twelve labels
    for drop_last, steps in ((True, 6), (False, 7)):
        config = {**sections["PK"]["sampler"], "drop_last": drop_last}
        assert [len(list(s)) for s in on_ranks(People(105), config)] == [steps, steps]


def test_labels_are_found_through_a_split(sections):
    part, _ = us.split_dataset(People(), (3, 1), 0)
    for batch in one(part, sections["PK"]["sampler"]):
        assert set(Counter(part[i] % 12 for i in batch).values()) == {2}


@pytest.mark.parametrize("by_camera", [True, False])
def test_domains_share_each_batch_equally_for_ever(sections, by_camera):
    people = People()
    people.domains = [int(label < 4) for label in people.labels]
    domains = people.cameras if by_camera else people.domains
    config = {**sections["Domain"]["sampler"], "camera_to_domain": by_camera}
    batches = head(one(people, config), 500)
    assert len(batches) == 500
    assert set(flat(batches)) == set(range(96))
    for batch in batches:
        assert [domains[i] for i in batch] == [0] * 4 + [1] * 4
        assert set(Counter((domains[i], people.labels[i]) for i in batch).values()) == {2}


def test_every_rank_has_a_whole_pass_of_identities():
    ranks = [list(on(People(), IDENTITY, 5, rank)) for rank in range(5)]
    assert list(map(len, ranks)) == [12] * 5
    batches = flat(zip(*ranks, strict=True))
    assert batches[:12] == list(on(People(), IDENTITY, 1))
    assert Counter(flat(batches)) == dict.fromkeys(range(96), 5)
    assert len(set(map(tuple, batches))) == 60
    for batch in batches:
        assert list(Counter(index % 12 for index in batch).values()) == [4, 4]


def released_state(position):
    """As saved on four ranks when they shared one pass of 12 batches."""
    plan = {"kind": "PK", "size": 96, "seed": 0, "batch_size": 8, "labels": "#cda7aac9bd97d3a7/96"}
    plan |= {"p": 2, "k": 4, "label_weights": None, "num_batches": 12}
    return {"format": 1, "plan": plan, "epoch": 2, "position": position}


def test_a_released_state_goes_on_with_its_batches_and_then_to_the_epochs_new_end():
    loader = build_loader(People(), {"sampler": IDENTITY}, rank=1, world_size=4, backend="numpy")
    loader.load_state_dict(released_state(4))
    rest = epoch_of(loader)
    assert rest[:2] == [[62, 38, 86, 14, 95, 59, 23, 11], [42, 54, 18, 6, 28, 52, 76, 88]]
    assert len(rest) == 11
    loader.load_state_dict(released_state(12))
    assert len(list(loader)) == 12
    assert loader.state_dict()["epoch"] == 3
    with pytest.raises(us.UnisampleError, match="rounds is missing in the state"):
        loader.load_state_dict(released_state(13))


@pytest.mark.parametrize(
    ("steps", "ranks", "epoch", "left"),
    [(3, 4, 0, 9), (7, 4, 0, 5), (4, 2, 0, 4), (4, 8, 0, 10), (7, 2, 1, 12), (12, 8, 1, 12)],
)
def test_a_state_from_four_ranks_loads_on_any_number(steps, ranks, epoch, left):
    saved, resumed, whole = (on(People(), IDENTITY, count) for count in (4, ranks, ranks))
    list(itertools.islice(saved, steps))
    resumed.load_state_dict(saved.state_dict())
    whole.set_epoch(epoch)
    assert list(resumed) == list(whole)[-left:]
    with pytest.raises(us.UnisampleError, match="another plan"):
        on(People(), {**IDENTITY, "num_instances": 2}, ranks).load_state_dict(saved.state_dict())
