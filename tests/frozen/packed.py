"""Packed rows and states over them, kept for ever in `packed.json`.

`python -m tests.frozen.packed` adds the entries of new cases, and never changes one.
"""

import hashlib
import json
from pathlib import Path

import unisample as us
from tests.frozen.cases import digest
from tests.frozen.record import add_entries

FILE = Path(__file__).with_name("packed.json")
LENGTHS = [1 + (n * n * 7919 % 1009) ** 2 // 16_000 for n in range(1500)]
CASES = {
    "whole": {},
    "whole, another seed": {"seed": 2**63 + 5},
    "whole, many long": {"row_length": 64},
    "whole, in blocks": {"blocks": [700, 0, 3, 797]},
    "split": {"split": True},
    "split, in blocks": {"split": True, "blocks": 400},
}


def packed(name):
    data = [list(range(n, n + length)) for n, length in enumerate(LENGTHS)]
    return us.Packed(data, LENGTHS, **{"row_length": 100, **CASES[name]})


def summary(rows):
    members = [rows.members(index).tolist() for index in range(len(rows))]
    ends = [{name: values.tolist() for name, values in rows[at].items()} for at in (0, 1, -1)]
    text = json.dumps([members, ends, rows.blocks])
    return {"rows": len(rows), "digest": hashlib.sha256(text.encode()).hexdigest()[:24]}


def samplers():
    sources = [us.Source(packed(name), 1, name=name) for name in ("whole", "split")]
    mix, batches = us.Mix(sources, 4, until=400), us.Batches(sources[0].data, 4, shuffle=True)
    rows = packed("whole, in blocks")
    stored = us.Source(rows, 1, name="stored", shuffle=us.Blocks(rows.blocks, window=2, readers=2))
    return {
        "a state of Batches": us.batch_sampler(batches, backend="numpy"),
        "a state of a Mix": us.batch_sampler(mix, backend="numpy"),
        "a state of a changing Mix": us.batch_sampler(mix, backend="numpy", allow_changes=True),
        "a state of a changing Mix in blocks": us.batch_sampler(
            us.Mix([sources[1], stored], 4, until=400), backend="numpy", allow_changes=True
        ),
    }


def entries():
    for name in CASES:
        yield name, summary(packed(name))
    for name, sampler in samplers().items():
        sampler.skip(9)
        yield name, {"state": sampler.state_dict(), "resumed": digest(sampler, 2)}


if __name__ == "__main__":
    add_entries(FILE, dict(entries()))
