"""A stream's state holds traces of its items, so each kind of item must keep its digest."""

import dataclasses
import functools
import json
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from tests.frozen.record import add_entries
from unisample.streams.trace import OrderTrace

FILE = Path(__file__).with_name("traces.json")


@dataclasses.dataclass
class Record:
    number: int
    path: PurePosixPath


ITEMS = {
    "int": int,
    "float": lambda n: n / 7,
    "text": lambda n: f"café {n}",
    "bytes": lambda n: bytes([n]),
    "ids": lambda n: list(range(n, 300)),
    "words": lambda n: [str(n)] * 100,
    "set": lambda n: {str(n), "x"},
    "array and label": lambda n: (np.arange(n, n + 9000, dtype="<i4"), np.int8(n)),
    "mapping": lambda n: {"b": None, "a": {"x": n, "y": [0.5, n]}},
    "dataclass": lambda n: Record(n, PurePosixPath(f"a/{n}")),
}


def trace(kind):
    return functools.reduce(
        lambda t, n: t.after(ITEMS[kind](n), n), range(100), OrderTrace()
    ).text()


@pytest.mark.parametrize("kind", ITEMS)
def test_a_trace_is_the_same(kind):
    assert trace(kind) == json.loads(FILE.read_text())[kind]


if __name__ == "__main__":
    add_entries(FILE, {kind: trace(kind) for kind in ITEMS})
