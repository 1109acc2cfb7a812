"""The public names and their arguments, kept for ever in `names.json`.

`python -m tests.frozen.names`, with every framework installed, adds an entry for each new name,
argument or flag, and never changes one.
"""

import contextlib
import importlib
import inspect
import io
import pkgutil
import re
from pathlib import Path

import unisample as us
from tests.frozen.record import add_entries
from unisample.cli.main import main

FILE = Path(__file__).with_name("names.json")
MODULES = (
    *("unisample", "unisample.order", "unisample.backends", "unisample.backends.jittor"),
    *("unisample.compat", "unisample.compat.torch", "unisample.compat.paddle"),
    *("unisample.compat.paddleclas", "unisample.compat.torchdistill", "unisample.testing"),
)
# What the manual names outside those modules.
OTHERS = (
    "unisample.backends.numpy:Loader",
    "unisample.backends.numpy:backend",
    "unisample.errors:InvalidValueError",
    "unisample.errors:WorkerError",
    "unisample.loading.collate:collate",
    "unisample.loading.collate:map_arrays",
    "unisample.loading.feed:Feed.loop",
    "unisample.plans.chunk:Chunk",
    "unisample.sampling.resumable:Resumable",
    "unisample.sampling.sampler:Sampler",
    "unisample.torch_api:Framework",
    "unisample.torch_api:export",
    "unisample.world:World",
)
BACKENDS = ("numpy", "torch", "paddle", "jittor")
COMMANDS = ("inspect", "batches", "compare", "backends")


def arguments(thing):
    """Each argument as `[name, kind, default]`, the last only if it has one. None for a value."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in parameters
    ]


def members(kind):
    """The documented methods and properties that a class has from unisample."""
    for name in dir(kind):
        home = next((base for base in kind.__mro__ if name in vars(base)), object)
        is_ours = home.__module__.startswith("unisample.") and not name.startswith("_")
        member = inspect.getattr_static(kind, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        if is_ours and is_code and inspect.getdoc(getattr(kind, name)):
            yield name


def public_names(modules=MODULES):
    paths = [f"{m}:{name}" for m in modules for name in importlib.import_module(m).__all__]
    for path in paths:
        yield path
        if inspect.isclass(thing := pkgutil.resolve_name(path)):
            yield from (f"{path}.{name}" for name in members(thing))
    yield from OTHERS


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"--[a-z-]+", said.getvalue())))


def entries():
    """An argument has an entry of its own, so that a later one can join a released function."""
    for path in public_names():
        yield path, None
        for at, (name, kind, *default) in enumerate(arguments(pkgutil.resolve_name(path)) or ()):
            yield f"{path}({name})", [kind, at if "POSITIONAL" in kind else None, *default]
    for backend in BACKENDS:
        for option in us.backends.load_backend(backend).options:
            yield f"option {backend} {option}", None
    for command in COMMANDS:
        for flag in flags(command):
            yield f"flag {command} {flag}", None


if __name__ == "__main__":
    add_entries(FILE, dict(entries()))
