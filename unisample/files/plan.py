"""Plan files. Version 1 of the format is kept for ever: add to it, and change nothing in it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar, overload

import numpy as np

from unisample import checks, per_sample
from unisample.data.labels import number_labels
from unisample.errors import InvalidTypeError, UnisampleError, suggest, warn
from unisample.files import scalars
from unisample.files.columns import (
    read_integers,
    read_keys,
    read_label_rows,
    read_labels,
    read_lengths,
    read_weights,
)
from unisample.files.documents import read_document
from unisample.files.entry import Entry
from unisample.files.text import FileError, file_name, is_utf8, printable
from unisample.plans.batches import Batches
from unisample.plans.blocks import Blocks
from unisample.plans.buckets import Buckets
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.mixing.spec import RULES
from unisample.plans.multi_scale import MultiScale
from unisample.plans.pk import PK
from unisample.plans.plan import Plan
from unisample.plans.repeated import Repeated
from unisample.plans.weighted import Weighted, label_names

VERSION = 1

_T = TypeVar("_T")
_Datasets = Mapping[str, object]
_Weight = int | float | Fraction


class _Kind(NamedTuple):
    """A constructor and its keys, which are spelled out so that the format outlives a signature."""

    build: Callable[..., Plan]
    required: str
    optional: str

    @property
    def keys(self) -> list[str]:
        return [*self.required.split(), *self.optional.split(), "seed"]


_KINDS = {
    "Batches": _Kind(Batches, "batch_size", "size indices shuffle drop_last"),
    "Mix": _Kind(
        Mix, "sources batch_size", "until by run_length temperature schedule shuffle drop_last"
    ),
    "PK": _Kind(PK, "labels p k", "label_weights num_batches"),
    "Weighted": _Kind(Weighted, "weights batch_size", "num_samples replacement drop_last"),
    "Weighted.balanced": _Kind(
        Weighted.balanced, "labels batch_size", "label_weights num_samples replacement drop_last"
    ),
    "Buckets": _Kind(Buckets, "lengths", "max_tokens batch_size groups run_length shuffle"),
    "Distinct": _Kind(Distinct, "keys batch_size", "drop_last"),
    "MultiScale": _Kind(MultiScale, "size scales batch_size", "multiple_of run_length"),
    "Repeated": _Kind(Repeated, "size batch_size", "repeats num_samples drop_last"),
}
_SOURCE_KEYS = ("name", "size", "weight", "main", "shuffle", "plan")


@overload
def load_plan(path: str | os.PathLike[str], *, datasets: _Datasets) -> Mix: ...
@overload
def load_plan(path: str | os.PathLike[str], *, datasets: None = None) -> Plan: ...
def load_plan(path: str | os.PathLike[str], *, datasets: _Datasets | None = None) -> Plan:
    """The plan in a YAML, TOML or JSON file. Reading one never imports or runs anything.

    Args:
        path: the file. The files that it names are found from its folder.
        datasets: for a `Mix`, each source's dataset by the source's name. Their lengths are
            checked against the file's sizes, and `plan.dataset` is then ready for `loader`.

    Raises:
        UnisampleError: for a mistake, with the file, the key and the nearest valid spelling.
    """
    name = file_name(path)
    if datasets is not None and not isinstance(datasets, Mapping):
        raise InvalidTypeError(
            f"datasets={checks.show(datasets)} is not a mapping. Pass {{source's name: dataset}}."
        )
    root = Entry(name, "", read_document(name))
    if root.value is None:
        raise root.error(f"the file is empty. A plan begins with version: {VERSION} and a kind.")
    # The version comes first, since a newer file's other keys would only look like mistakes.
    version = _leading(root, "version", f"Add version: {VERSION}.")
    if version.whole() != VERSION:
        raise version.error(
            f"this unisample reads version {VERSION}, not {version.whole()}. "
            "Upgrade unisample, or correct the number."
        )
    return _plan(root, datasets=datasets)


def _leading(entry: Entry, name: str, fix: str) -> Entry:
    """A key that decides which other keys are valid."""
    for key, value in entry.pairs():
        if key.text() == name:
            return value
    others = {key for kind in _KINDS.values() for key in kind.keys} | {"version", "kind"}
    for key, _ in entry.pairs():
        if key.text() not in others and key.is_slip_for(name):
            raise key.error(f"the key {key.text()!r} is unknown. Did you mean {name!r}?")
    raise entry.error(f"the key {name!r} is missing. {fix}")


def _plan(entry: Entry, size: int | None = None, datasets: _Datasets | None = None) -> Plan:
    """`size` is that of the source which the plan draws, so that it need not be said twice."""
    named = _leading(entry, "kind", f"Add one of: {', '.join(_KINDS)}.")
    if named.text().lower() == "streammix":
        raise named.error("a StreamMix holds Python objects, so no file can. Build it in code.")
    kind = _KINDS[named.choice(_KINDS)]
    required = [key for key in kind.required.split() if key != "size" or size is None]
    leading = ["kind"] if entry.key else ["version", "kind"]
    fields = entry.fields([*leading, *kind.keys], required)
    readers = _READERS | ({"labels": read_label_rows} if kind.build == Weighted.balanced else {})
    arguments = {key: readers[key](field) for key, field in fields.items() if key in readers}
    if "size" in kind.keys and "indices" not in fields:
        arguments["data"] = arguments.pop("size", size)
        if arguments["data"] is None:
            raise entry.error("the key 'size' is missing. Add it, or indices.")
    elif "size" in fields:
        raise fields["size"].error("size came with indices. Keep one of them.")
    if "label_weights" in fields:
        weights = fields["label_weights"]
        arguments["label_weights"] = (
            weights.choice(["size"])
            if kind.build is PK and isinstance(weights.value, str)
            else _built(weights, _label_weights, weights, arguments["labels"])
        )
    if "sources" in fields:
        arguments["sources"] = sources = _sources(fields["sources"], datasets)
        if "schedule" in fields:
            arguments["schedule"] = _schedule(fields["schedule"], [s.name for s in sources])
    elif datasets is not None:
        raise named.error(f"datasets= is for the sources of a Mix, not for {named.text()}.")
    return _built(entry, kind.build, **arguments)


def _sources(entry: Entry, datasets: _Datasets | None) -> list[Source]:
    given = None if datasets is None else {scalars.name(str(n)): d for n, d in datasets.items()}
    sources, names, weights = [], set(), []
    for item in entry.items():
        fields = item.fields(_SOURCE_KEYS, () if given is None else ("name",))
        sources.append(source := _source(item, fields, given))
        if source.name is not None and source.name in names:
            raise fields["name"].error(f"two sources are named {source.name!r}. Rename one.")
        names.add(source.name)
        weights += [fields["weight"]] if "weight" in fields else []
    for name in given or ():
        if name not in names:
            raise entry.error(f"datasets= has {name!r}, which is no source's name. Leave it out.")
    if len(weights) == len(sources):
        _check_percentages(entry, weights)
    return sources


def _source(entry: Entry, fields: dict[str, Entry], datasets: _Datasets | None) -> Source:
    options = (key for key in fields if key not in ("size", "plan"))
    arguments = {key: _READERS[key](fields[key]) for key in options}
    size = fields["size"].whole() if "size" in fields else None
    data: object = size
    if datasets is not None:
        name = fields["name"].text()
        if name not in datasets:
            raise fields["name"].error(f"datasets= has no {name!r}. {suggest(name, datasets)}")
        data = checks.dataset(f"datasets[{name!r}]", datasets[name])
        if size not in (None, checks.length(data)):
            raise fields["size"].error(
                f"the size is {size}, but datasets[{name!r}] has "
                f"{checks.length(data)} samples. Correct it."
            )
        size = checks.length(data)
    plan = _plan(fields["plan"], size) if "plan" in fields else None
    if data is None:
        if plan is None:
            raise entry.error("the key 'size' is missing. Add the source's number of samples.")
        data = plan.size
    return _built(entry, Source, data, plan=plan, **arguments)


def _check_percentages(parent: Entry, weights: Sequence[Entry]) -> None:
    """Weights are proportions, so a slip among percentages would silently change them all."""
    plain = [weight for weight in weights if not scalars.is_percentage(weight.text())]
    if len(plain) == len(weights):
        return
    for weight in plain:
        if weight.number() >= 1:
            raise weight.error(
                f"{weight.text()} stands among percentages, and would count as "
                f"{100 * float(weight.number()):g}%. Give all these weights a % sign, or none."
            )
    total = sum(float(weight.number()) for weight in weights)
    if abs(total - 1) > 0.0101:
        warn(
            f"{parent.place}: the percentages add up to {100 * total:g}%, "
            "so each is scaled to make 100%."
        )


def _schedule(entry: Entry, names: Sequence[str | None]) -> dict[int, list[_Weight]]:
    """`{samples_so_far: weights}`, with the weights in the sources' order or by their names."""
    schedule: dict[int, list[_Weight]] = {}
    for key, weights in entry.pairs():
        if key.whole() in schedule:
            raise key.error(f"the point {key.whole()} is given twice. Keep one.")
        if not isinstance(weights.value, dict):
            listed = weights.items()
        elif None in names:
            raise weights.error("weights by name need a name on every source. Add them.")
        else:
            known = [str(name) for name in names]
            listed = list(map(weights.fields(known, known).__getitem__, known))
        _check_percentages(weights, listed)
        schedule[key.whole()] = [weight.number() for weight in listed]
    return schedule


def _label_weights(entry: Entry, labels: object) -> dict[Hashable, float]:
    """`{label: weight}`. Keys are text, and are matched to labels of whatever type."""
    values = per_sample.column_or_rows("labels", labels)
    is_multi_hot = False
    if isinstance(values, np.ndarray) and values.ndim == 2:
        is_multi_hot = True
        known = {"none" if label is None else str(label): label for label in label_names(values)}
    else:
        known = {_spelling(label): label for label in number_labels("labels", values).names}
    weights = {}
    for key, weight in entry.pairs():
        is_none = is_multi_hot and (key.value is None or key.label().lower() in ("none", "null"))
        text = "none" if is_none else key.label()
        if text not in known:
            raise key.error(_no_such_label(text, known))
        if is_none and None in weights:
            raise key.error("the rows of zeros have a weight already. Keep one.")
        weights[known[text]] = float(weight.number())
    _check_percentages(entry, [weight for _, weight in entry.pairs()])
    return weights


def _no_such_label(text: str, known: Collection[str]) -> str:
    problem = f"no sample has the label {checks.show(printable(text))}."
    if not is_utf8("".join([text, *known])):
        return f"{problem} Some labels are not UTF-8. Save this file and the labels' as UTF-8."
    hint = suggest(text, known)
    return f"{problem} {hint if len(known) <= 20 else hint.partition('Choose from:')[0]}"


def _spelling(label: object) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    elif isinstance(label, bool):
        label = str(label).lower()
    elif isinstance(label, float) and label.is_integer():
        label = int(label)
    return scalars.name(str(label))


def _built(entry: Entry, build: Callable[..., _T], *args: object, **arguments: object) -> _T:
    """What `build` gives. Its errors get the place in the file."""
    try:
        return build(*args, **arguments)
    except FileError:
        raise
    except UnisampleError as error:
        raise entry.error(str(error)) from error


def _until(entry: Entry) -> str | int:
    return entry.choice(RULES) if entry.text()[:1].isalpha() else entry.whole()


def _shuffle(entry: Entry) -> bool | Blocks:
    if not isinstance(entry.value, dict):
        return entry.flag()
    fields = entry.fields(("sizes", "window", "readers", "run"), ("sizes",))
    sizes = fields.pop("sizes")
    # A file's name has a letter or a slash that no number has.
    is_one = not isinstance(sizes.value, (list, dict)) and not re.search(
        r"[^\W\d_eE]|/", sizes.text()
    )
    arguments = {key: field.whole() for key, field in fields.items()}
    return _built(entry, Blocks, sizes.whole() if is_one else read_integers(sizes), **arguments)


def _max_tokens(entry: Entry) -> float:
    return float(entry.number()) if scalars.is_fraction(entry.text()) else entry.whole()


def _scale(entry: Entry) -> int | list[int]:
    if isinstance(entry.value, list):
        return [side.whole() for side in entry.items()]
    sides = [entry._replace(value=side).whole() for side in re.split("[xX\u00d7]", entry.text())]
    return sides[0] if len(sides) == 1 else sides


_READERS: dict[str, Callable[[Entry], object]] = {
    **dict.fromkeys(("size", "batch_size", "seed", "run_length", "p", "k"), Entry.whole),
    **dict.fromkeys(("num_batches", "num_samples"), Entry.whole),
    **dict.fromkeys(("multiple_of", "repeats"), Entry.whole),
    **dict.fromkeys(("drop_last", "replacement", "main"), Entry.flag),
    **dict.fromkeys(("labels", "groups"), read_labels),
    "indices": read_integers,
    "lengths": read_lengths,
    "max_tokens": _max_tokens,
    "keys": read_keys,
    "weights": read_weights,
    "name": Entry.text,
    "weight": Entry.number,
    "temperature": lambda entry: float(entry.number()),
    "until": _until,
    "shuffle": _shuffle,
    "by": lambda entry: entry.choice(("sample", "batch")),
    "scales": lambda entry: [_scale(item) for item in entry.items()],
}
