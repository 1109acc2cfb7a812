"""Write docs/reference.md from the docstrings, without importing any framework.

With --check, fail if the page is out of date.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/reference.md"
MODULES = (
    "unisample",
    "unisample.order",
    "unisample.backends",
    "unisample.torch_api",
    "unisample.backends.jittor",
    "unisample.compat",
    "unisample.compat.torch",
    "unisample.compat.paddle",
    "unisample.compat.paddleclas",
    "unisample.compat.torchdistill",
    "unisample.integrations.transformers",
    "unisample.testing",
)
# With the members that belong to the API. unisample makes the objects of those that have a list.
FOR_AUTHORS = {
    "unisample.backends.numpy.Loader": None,
    "unisample.loading.feed.Feed": ["loop", "skipped"],
    "unisample.loading.collate.collate": None,
    "unisample.loading.collate.map_arrays": None,
    "unisample.sampling.resumable.Resumable": None,
    "unisample.sampling.sampler.Sampler": ["world", "epoch"],
    "unisample.torch_api.Framework": [],
    "unisample.torch_api.export": None,
    "unisample.world.World": None,
}
HEAD = """# API reference

Built from the docstrings by `scripts/build_reference.py`.
"""


def public_names(module: griffe.Module) -> list[str]:
    """A module's `__all__`, or the names that it imports lazily."""
    if "_HOMES" in module.members:
        return list(ast.literal_eval(str(module["_HOMES"].value)))
    names = [str(name) for name in module.exports or ()]
    return ["DataLoader", *names] if module.name == "torch_api" else names


def signature(name: str, function: griffe.Function) -> str:
    parts: list[str] = []
    for parameter in function.parameters:
        kind = parameter.kind.value if parameter.kind else ""
        if kind == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if kind.startswith("variadic"):
            parts.append(("**" if "keyword" in kind else "*") + parameter.name)
        elif parameter.name not in ("self", "cls"):
            parts.append(parameter.name + (f"={parameter.default}" if parameter.default else ""))
    return f"`{name}({', '.join(parts)})`"


def prose(thing: griffe.Object) -> Iterator[str]:
    """A docstring's paragraphs, with its lists and examples as Markdown."""
    for paragraph in (thing.docstring.value if thing.docstring else "").split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if paragraph.startswith((">>>", "    ")):
            yield f"```text\n{paragraph}\n```"
        elif title in ("Args:", "Attributes:"):
            entries = re.sub(r"\n {8,}", " ", body)
            yield f"{title}\n\n" + re.sub(r"(?m)^ {4}(\S+): ", r"- `\1`: ", entries)
        elif paragraph:
            yield paragraph


def members(thing: griffe.Object) -> dict[str, griffe.Object | griffe.Alias]:
    """A class's own members, and those of the bases that hold what users call."""
    if not isinstance(thing, griffe.Class):
        return {}
    names = ("Resumable", "Resuming", "BaseLoader")
    shared = [base.members for base in thing.mro() if base.name in names]
    return {name: member for each in (*shared, thing.members) for name, member in each.items()}


def describe(name: str, thing: griffe.Object, only: list[str] | None = None) -> Iterator[str]:
    yield f"### {name}"
    if isinstance(thing, griffe.Function):
        yield signature(name, thing)
    elif isinstance(thing, griffe.Class) and "__init__" in thing.members and only is None:
        yield signature(name, thing["__init__"])
    yield from prose(thing)
    methods = []
    for label, member in members(thing).items():
        if not label.startswith("_") and member.docstring and label in (only or [label]):
            shown = signature(label, member) if member.is_function else f"`{label}`"
            methods.append(f"- {shown}: " + " ".join(member.docstring.value.split()))
    if methods:
        yield "Members:\n\n" + "\n".join(methods)


def page() -> str:
    package = griffe.load("unisample", search_paths=[ROOT], allow_inspection=False)
    parts, described = [HEAD.strip()], set()
    for path in MODULES:
        module = package[path.partition(".")[2]] if "." in path else package
        parts += [f"## {path}", *prose(module)]
        for name in public_names(module):
            thing = module[name].final_target if module[name].is_alias else module[name]
            if thing.docstring and thing.path not in described:
                described.add(thing.path)
                parts += describe(name, thing)
    parts.append("## For a backend's author")
    for path, only in FOR_AUTHORS.items():
        thing = package[path.partition(".")[2]]
        parts += describe(path, thing.final_target if thing.is_alias else thing, only)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit("docs/reference.md is out of date. Run: python scripts/build_reference.py")
