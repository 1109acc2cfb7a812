"""Reading a loader's config alike in today's form and in the older flat one."""

from __future__ import annotations

from typing import Any

from unisample import checks
from unisample.compat.section import Section
from unisample.compat.torchdistill.resolving import resolved
from unisample.errors import InvalidValueError

FLAT_KEYS = ("batch_size", "num_workers", "drop_last", "pin_memory")
WORKER_KEYS = (
    "multiprocessing_context",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


class LoaderOptions(Section):
    """The loader's `kwargs`, with the flat form's keys among them under their own paths."""

    def __init__(self, nested: Section, config: Section) -> None:
        self.flat = {key: config.name(key) for key in FLAT_KEYS if key in config}
        super().__init__(nested.path, {**nested.values, **{k: config.get(k) for k in self.flat}})

    def name(self, key: object) -> str:
        return self.flat.get(str(key)) or super().name(key)


def loader_options(config: Section, dataset: Any) -> LoaderOptions:
    """The loader's options from both forms, which must agree."""
    nested = config.section("kwargs").only((*FLAT_KEYS, "shuffle", *WORKER_KEYS))
    nested = Section(nested.path, resolved(nested.path, nested.values, dataset))
    for key in FLAT_KEYS:
        if key in config and key in nested and nested.get(key) != config.get(key):
            raise InvalidValueError(
                f"{config.name(key)}={checks.show(config.get(key))} contradicts "
                f"{nested.name(key)}={checks.show(nested.get(key))}. Keep one of them."
            )
    return LoaderOptions(nested, config)


def spelling(section: Section, *keys: str) -> str:
    """Which of a key's spellings, today's first, a config uses."""
    given = [key for key in keys if key in section]
    if len(given) > 1:
        raise InvalidValueError(f"{section.path} has both {' and '.join(given)}. Keep {given[0]}.")
    return given[0] if given else keys[0]


def arguments(section: Section, dataset: Any) -> Section:
    """A section's `kwargs` or `params`, with their tags worked out."""
    given = section.section(spelling(section, "kwargs", "params"))
    return Section(given.path, resolved(given.path, given.values, dataset))


def is_blank(section: Section) -> bool:
    """Whether a section holds only nulls and empty collections, as a template's does."""
    given = (value for value in section.values.values() if value is not None)
    return all(isinstance(value, (dict, list)) and not value for value in given)
