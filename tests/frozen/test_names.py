"""A program written against a release still finds its names, and can call them as it did."""

import json
import pkgutil
import re

import pytest

from tests.frozen.names import FILE, arguments, flags
from unisample.backends import load_backend

RELEASED = json.loads(FILE.read_text())
PATHS = [key for key in RELEASED if re.fullmatch(r"[\w.:]+", key)]
JITTOR = "unisample.backends.jittor"


def named(kind, owner):
    return {key.split()[2] for key in RELEASED if key.startswith(f"{kind} {owner} ")}


def breaks(released, now):
    """Why a call that suited the `released` arguments might not suit those of `now`."""
    now = {name: (kind, at, default) for at, (name, kind, *default) in enumerate(now)}
    kinds = {kind for kind, _, _ in now.values()}
    for name, (kind, at, *default) in released.items():
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif name not in now:
            yield f"{name} is gone"
        elif now[name][0] not in (kind, "POSITIONAL_OR_KEYWORD") or at not in (None, now[name][1]):
            yield f"{name} has moved"
        elif default and now[name][2] != default:
            yield f"{name} has another default"
    for name, (kind, _, default) in now.items():
        if name not in released and not default and not kind.startswith("VAR_"):
            yield f"{name} is new, and has no default"


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[pytest.mark.needs("jittor")] * p.startswith(JITTOR)) for p in PATHS],
)
def test_a_released_name_takes_the_calls_that_it_took(path):
    released = {
        key[len(path) + 1 : -1]: value
        for key, value in RELEASED.items()
        if key.startswith(f"{path}(")
    }
    assert list(breaks(released, arguments(pkgutil.resolve_name(path)) or ())) == []


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (lambda a, b=1, d=0, *, c=2, e=3: None, []),
        (lambda b, a, *, c=2: None, ["a has moved", "b has moved"]),
        (lambda a, *, b=1, c=3: None, ["b has moved", "c has another default"]),
        (lambda a, b=1, *, d: None, ["c is gone", "d is new, and has no default"]),
    ],
)
def test_a_break_would_be_seen(now, expected):
    either = "POSITIONAL_OR_KEYWORD"
    released = {"a": [either, 0], "b": [either, 1, "1"], "c": ["KEYWORD_ONLY", None, "2"]}
    assert list(breaks(released, arguments(now))) == expected


def test_a_backend_keeps_its_options(backend):
    released = named("option", backend)
    assert set() < released <= set(load_backend(backend).options)


@pytest.mark.parametrize("command", sorted({k.split()[1] for k in RELEASED if k[:5] == "flag "}))
def test_a_command_keeps_its_flags(command):
    assert named("flag", command) <= set(flags(command))
