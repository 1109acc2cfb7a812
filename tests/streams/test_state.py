"""States of other ranks and of earlier releases."""

import itertools
import json
from pathlib import Path

import pytest

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import (
    InOrder,
    alone,
    load,
    through_json,
)

ALL = list(range(400))


@pytest.mark.parametrize("key", ["starts", "marks"])
def test_a_state_whose_keys_come_from_several_ranks(key):
    loaders = [load(alone(sources.Parts(ALL), until=96), rank, 2) for rank in (0, 1)]
    rests = [(list(loader), list(loader))[1][3:] for loader in loaders]
    for loader in loaders:
        loader.set_epoch(1)
        list(itertools.islice(loader, 3))
    state, other = (loader.state_dict() for loader in loaders)
    state["position"][key] = other["position"][key]
    for loader in loaders:
        loader.load_state_dict(state)
    assert list(map(list, loaders)) == rests


def released(place, pass_number=0):
    """A state as the first release wrote it, 160 items into a pass."""
    plan = {"kind": "StreamMix", "seed": 0, "weights": [1], "until": 1200, "drop_last": False}
    taken = 400 * pass_number + 160
    marks = [[0, taken, taken, [], [[pass_number, 160, *place]]]]
    position = {"starts": [None], "marks": marks, "steps": taken // 8, "lane": 0, "rank": 0}
    position |= {"done": False, "cut_short": False}
    return {"format": 1, "plan": plan, "epoch": 0, "position": position}


def test_a_released_state_finishes_its_pass_without_set_epoch_over_any_restarts():
    class ByNumber(sources.ByEpoch):
        epoch = 0

    first, second = (load(alone(ByNumber(ALL), until=1200)) for _ in range(2))
    first.load_state_dict(released([0, None], pass_number=1))
    seen = flat(itertools.islice(first, 5))
    second.load_state_dict(through_json(first.state_dict()))
    passes = flat(alone(ByNumber(ALL), until=1200))
    assert seen + flat(second) == passes[160:400] + passes[800:]


def test_a_released_state_resumes_by_the_sources_own():
    reads = []
    loader = load(alone(sources.Seekable(ALL, reads.append), until=1200))
    loader.load_state_dict(released([160, {"position": 160}]))
    assert (next(iter(loader)), len(reads)) == (ALL[160:168], 8)


@pytest.mark.parametrize("kind", [sources.OnRandom, sources.OnItsOwnGenerator])
def test_a_released_state_of_a_source_that_drew_gets_a_warning(kind):
    loader = load(alone(kind(ALL), until=1200))
    loader.load_state_dict(released([0, None], pass_number=1))
    with pytest.warns(us.UnisampleWarning, match="the rest of this pass may lose some items"):
        seen = flat(loader)
    assert sorted(seen[240:]) == ALL


RECORDED = json.loads(Path(__file__).with_name("released_states.json").read_text())


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("saver", [0, 1])
def test_a_released_state_finishes_a_pass_over_files_that_draw_in_the_old_order(rank, saver):
    def make():
        return load(alone(sources.FilesShuffledInside(range(120)), 4, until=240), rank, 2)

    recorded, first, second = RECORDED["split files"], make(), make()
    first.load_state_dict(recorded[saver]["state"])
    seen = flat(itertools.islice(first, 2))
    second.load_state_dict(through_json(first.state_dict()))
    seen += flat(second)
    today, before = flat(make()), recorded[rank]["items"]
    assert seen[:48] == before[12:] != today[12:60]
    assert seen[48:] == today[60:]


def test_a_released_state_finishes_a_pass_over_many_pieces_in_the_old_order():
    recorded = RECORDED["pieces"]
    resumed, today = (load(alone(sources.Pieces(300), 100)) for _ in range(2))
    resumed.load_state_dict(recorded["state"])
    rest = flat(resumed)
    assert rest == flat(sources.Pieces(300).pieces)[300:]
    today.set_epoch(1)
    assert rest != flat(today)[300:]
    assert flat(resumed) == flat(today)


def test_a_state_with_an_unknown_edition_is_refused():
    mix = alone(InOrder(ALL))
    list(itertools.islice(mix, 2))
    state = mix.state_dict()
    state["position"]["marks"][0][4][0][8] = 3
    with pytest.raises(us.StateError, match="damaged"):
        mix.load_state_dict(state)
