import itertools
import json
from collections import Counter

import pytest

import unisample as us

pytestmark = pytest.mark.filterwarnings("ignore::unisample.UnisampleWarning")

WEB, CODE, MATH = (
    {"name": name, "size": size, "weight": weight}
    for name, size, weight in [("web", 53, 3), ("code", 11, 2), ("math", 7, 1)]
)
LENGTHS = [3 + 7 * n % 19 for n in range(23)]
BUCKETS = {"kind": "Buckets", "lengths": LENGTHS, "max_tokens": 50}
PK = {"kind": "PK", "labels": [n % 4 for n in range(16)], "p": 2, "k": 2}


def mix(*sources, **settings):
    return {"kind": "Mix", "batch_size": 4, "sources": list(sources), **settings}


def planned(name, plan, weight=2):
    return {"name": name, "weight": weight, "plan": plan}


def cut(batch_size, **settings):
    return planned("cut", {"kind": "Batches", "size": 17, "batch_size": batch_size, **settings})


@pytest.fixture
def files(tmp_path):
    """Writes a plan file, and the state of `old` after some steps on two ranks."""

    def write(plan):
        (tmp_path / "plan.json").write_text(json.dumps({"version": 1, **plan}))
        return us.load_plan(tmp_path / "plan.json")

    def files(old, new=None, steps=3, changing=True, weights=None):
        sampler = sampler_of(write(old), 0, 2, changing, "pad")
        if weights:
            sampler.set_weights(weights)
        sampler.skip(steps)
        state = sampler.state_dict()
        (tmp_path / "state.json").write_text(json.dumps(state))
        return (
            write(new or old),
            state,
            [tmp_path / "plan.json", "--state", tmp_path / "state.json"],
        )

    return files


def sampler_of(plan, rank, size, changing, tail=None):
    return us.batch_sampler(
        plan, backend="numpy", rank=rank, world_size=size, tail=tail, allow_changes=changing
    )


def printed(run, *arguments):
    status, out, err = run(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


BY_BATCH = {"by": "batch", "run_length": 6, "until": 150}
CASES = {
    "same": (mix(WEB, CODE, until=101), None, 3, True),
    "changed": (
        mix(WEB, CODE, until=101),
        mix(MATH, {**WEB, "size": 60}, until=131, batch_size=5),
        3,
        True,
    ),
    "changed near the end": (mix(WEB, CODE, until=25), mix(CODE, MATH, until=25), 3, True),
    "dropping": (
        mix(WEB, CODE, until=101),
        mix(WEB, CODE, until=101, batch_size=5, drop_last=True),
        3,
        True,
    ),
    "schedule": (
        mix(WEB, CODE, until=90),
        mix(WEB, CODE, until=90, schedule={99: [1, 5]}),
        3,
        True,
    ),
    "named rule": (mix(WEB, CODE, until="shortest"), mix(WEB, MATH, until="longest"), 8, True),
    "runs": (mix(WEB, CODE, **BY_BATCH), None, 2, True),
    "own plans": (
        mix(cut(3), planned("text", BUCKETS), **BY_BATCH),
        mix(cut(5), planned("text", BUCKETS), MATH, **BY_BATCH),
        4,
        True,
    ),
    "own stream": (mix(cut(3, drop_last=True), WEB, until=99), None, 3, True),
    "reserved": (mix(planned("ids", PK), CODE, batch_size=8, until=200), None, 3, True),
    "format 1 mix": (mix(WEB, CODE), mix(WEB, CODE, batch_size=5), 14, False),
    "format 1 once": (mix(WEB, CODE, by="batch", run_length=3), None, 2, False),
    "batches": ({"kind": "Batches", "size": 53, "batch_size": 4}, None, 7, False),
    "buckets": (BUCKETS, None, 1, False),
    "scales": (
        {"kind": "MultiScale", "size": 70, "scales": [32, 64], "batch_size": 2},
        None,
        2,
        False,
    ),
}


@pytest.mark.parametrize(
    ("case", "tail"), [*itertools.product(CASES, ["pad"]), ("changed", "drop"), ("runs", "exact")]
)
def test_both_commands_tell_what_resumed_samplers_deliver(run, files, case, tail):
    plan, state, arguments = files(*CASES[case])
    arguments += ["--world-size", 3, "--tail", tail]
    ranks = [sampler_of(plan, rank, 3, CASES[case][3], tail) for rank in range(3)]
    for sampler in ranks:
        sampler.load_state_dict(state)
    first = ranks[0].epoch
    epochs = [list(itertools.zip_longest(*ranks, fillvalue=[])) for _ in range(3)]
    steps = [
        [[i if isinstance(i, int) else i[-1] for i in batch] for batch in step]
        for step in itertools.chain(*epochs)
    ]
    report = printed(run, "inspect", *arguments, "--epochs", first + 3)
    assert report["epoch"] == first
    for key, count in [("rest_of_epoch", len(epochs[0])), ("rest_of_run", len(steps))]:
        indices = [i for step in steps[:count] for batch in step for i in batch]
        given = Counter(plan.source_of(indices) if isinstance(plan, us.Mix) else [0] * len(indices))
        rest = report[key]
        assert (rest["steps"], rest["samples"]) == (count, len(indices))
        assert +Counter(dict(enumerate(part["samples"] for part in rest["sources"]))) == given
    for step in {0, len(epochs[0]) - 1, len(epochs[0]), len(steps) - 1}:
        shown = printed(run, "batches", *arguments, "--step", step)
        assert shown["step"] == step
        assert [batch["indices"] for batch in shown["batches"]] == steps[step]


def test_standings_and_changes(run, files):
    new = mix({**WEB, "size": 60}, MATH, until=100)
    arguments = files(mix(WEB, CODE, until=100), new, steps=5)[2]
    report = printed(run, "inspect", *arguments)
    keys = ("name", "pass_number", "taken", "pass_length", "removed")
    assert [tuple(map(source.get, keys)) for source in report["sources"]] == [
        ("web", 0, 24, 53, False),
        ("math", 0, 0, 7, False),
        ("code", 1, 5, 11, True),
    ]
    assert report["rest_of_epoch"]["sources"][1] == {
        "name": "math",
        "samples": 15,
        "share": 0.25,
        "passes": 15 / 7,
    }
    out = " ".join(run("inspect", *arguments, "--epochs", 2)[1].split())
    assert "epoch 0, after 40 of 100 samples" in out
    assert "code (removed) 11 1 5 11 samples" in out
    assert '"web" grows from 53 to 60 "math" joins "code" leaves' in out
    assert "to the end of epoch 1: 40 steps, 160 samples" in out


def test_a_vast_run_with_set_weights(run, files):
    vast = mix({**WEB, "size": 10**12}, CODE, until=10**12)
    arguments = files(vast, steps=10**10, weights={"web": 2})[2]
    out = " ".join(run("inspect", *arguments)[1].split())
    assert "would change nothing. The weights from set_weights still hold: web 2, code 2" in out
    assert "web 460,000,000,000 50.0% 0.46" in out
    out = run("batches", *arguments, "--step", 3 * 10**11)[1]
    assert "after the state is step 70,000,000,000 of epoch 1\n" in out


def test_epoch_counts_the_steps_that_are_left_in_it(run, files):
    arguments = ["batches", *files(mix(WEB, CODE, until=40), steps=7)[2], "--step"]
    assert printed(run, *arguments, 1, "--epoch", 2) == printed(run, *arguments, 7)
    assert "past the 6 steps of the rest of epoch 1" in run(*arguments, 6, "--epoch", 1)[2]
    assert "goes on in epoch 1" in run(*arguments, 0, "--epoch", 0)[2]
    assert "the most that a mix counts" in run(*arguments, 0, "--epoch", 2**62)[2]


@pytest.mark.parametrize(
    ("new", "changing", "options", "message"),
    [
        (mix({**WEB, "size": 9}, CODE, until=40), True, [], "Give it a new name"),
        (mix(WEB, MATH, until=40), False, [], "allow_changes=True"),
        (mix({"size": 53}, {"size": 11}, until=40), True, [], "source 0 has none"),
        (BUCKETS, True, [], "only a Mix saves"),
        (None, True, ["--epochs", 1], "Pass from 2 to"),
        (None, True, ["--plot", "a.png"], "Leave one of them out"),
    ],
)
def test_refusals(run, files, new, changing, options, message):
    arguments = files(mix(WEB, CODE, until=40), new, 7, changing)[2]
    status, out, err = run("inspect", *arguments, *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_bad_state_files_get_one_line(run, files):
    _, state, arguments = files(mix(WEB, CODE, until=40))
    stream = us.loader(us.StreamMix([us.Source([1, 2], 1)], 1), backend="numpy").state_dict()
    contents = [
        (b"", "not valid JSON"),
        (b"PK\x03\x04\x00\x00\x08\x08\x00", "not a text file"),
        (b'{"name": "caf\xe9"}', "Save the file as UTF-8"),
        (b"[]", "not a JSON object"),
        (b'{"model": {}}', "lacks 'format'"),
        (json.dumps({**state, "position": 41}).encode(), "damaged"),
        (json.dumps({**state, "epoch": 2**62}).encode(), "damaged"),
        (json.dumps(stream).encode(), "a stream's"),
        (None, "no such file"),
    ]
    for content, message in contents:
        arguments[2].unlink() if content is None else arguments[2].write_bytes(content)
        status, out, err = run("batches", *arguments, "--step", 0)
        assert (status, out, err.count("\n")) == (1, "", 1)
        assert err.startswith(f"unisample: error: {arguments[2]}: ")
        assert message in err


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("inner", [None, "size", "rows"])
def test_the_packing_is_taken_from_the_state(run, files, changing, inner):
    rows = us.Packed(range(23), LENGTHS, 20, split=True)
    source = {"name": "rows", "size": len(rows), "weight": 1}
    source |= {"plan": {"kind": "Repeated", "batch_size": 4}} if inner else {}
    *_, arguments = files(mix(source, CODE, until=99), changing=changing)
    commands = [["inspect", *arguments, "--json"], ["batches", *arguments, "--step", 1, "--json"]]
    wanted = [json.loads(run(*command)[1]) for command in commands]

    plan = inner and us.Repeated(rows if inner == "rows" else len(rows), 4)
    sources = [us.Source(rows, 1, name="rows", plan=plan), us.Source(11, 2, name="code")]
    sampler = sampler_of(us.Mix(sources, 4, until=99), 0, 2, changing)
    sampler.skip(3)
    arguments[-1].write_text(json.dumps(sampler.state_dict()))
    report, batches = (json.loads(run(*command)[1]) for command in commands)
    assert ["can't be checked" in w for w in report["warnings"]] == [True] * (inner == "rows")
    assert [{**report, "warnings": []}, batches] == wanted

    grown = mix({**source, "size": len(rows) + 1}, CODE, until=99)
    arguments[0].write_text(json.dumps({"version": 1, **grown}))
    assert run(*commands[0])[0] == 1
