"""A config's tags, turned into the registered things that they name, and calls of those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from unisample import checks
from unisample.compat.section import Section, located
from unisample.compat.tags import Deferred, apply_tag
from unisample.compat.torchdistill.registries import (
    BATCH_SAMPLERS,
    COLLATE_FUNCS,
    IMPORTS,
    WRAPPERS,
)
from unisample.errors import InvalidTypeError, InvalidValueError


def imported(path: str, name: Any) -> Any:
    """What a dotted name stands for, from any of the registries."""
    found = _lookup(path, name)
    if found is None:
        nearest = name.rpartition(".")[2] if isinstance(name, str) else name
        with located(f"{path} names {name!r}, and nothing is imported for a config"):
            IMPORTS.find("key", nearest)
    return found


def _lookup(path: str, name: Any) -> Any:
    for key in (name, name.rpartition(".")[2]) if isinstance(name, str) else ():
        for registry in (IMPORTS, WRAPPERS, BATCH_SAMPLERS, COLLATE_FUNCS):
            if key in registry.known():
                return registry.find(path, key)
    return None


def resolved(path: str, value: Any, dataset: Any) -> Any:
    """A value with its tags worked out. Lists and dicts are copies, so callees may change them.

    An argument named `dataset` that is a tag, as an alias to the file's own dataset is, stands for
    the dataset that is being loaded.
    """
    if type(value) is list:
        return [resolved(f"{path}[{at}]", item, dataset) for at, item in enumerate(value)]
    if type(value) is dict:
        return {
            key: dataset
            if key == "dataset" and isinstance(item, Deferred)
            else resolved(f"{path}.{key}", item, dataset)
            for key, item in value.items()
        }
    if not isinstance(value, Deferred):
        return value
    if value.tag not in ("import_get", "import_call"):
        result = apply_tag(value.tag, resolved(path, value.value, dataset))
        if isinstance(result, Deferred):
            raise InvalidValueError(
                f"{path} is {value!r}, which can't be worked out from data and registered names. "
                "Put the value itself into the config after reading it."
            )
        return result
    tag = Section(path, value.value)
    key = tag.need("key")
    target = imported(path, f"{tag.get('package')}.{key}" if "package" in tag else key)
    if value.tag == "import_get":
        return target
    init = tag.section("init").only(("args", "kwargs"))
    args = resolved(init.name("args"), init.items("args"), dataset)
    kwargs = init.section("kwargs")
    return call(path, target, args, resolved(kwargs.path, kwargs.values, dataset))


def call(path: str, target: Callable[..., Any], args: list[Any], kwargs: Mapping[str, Any]) -> Any:
    """`target(*args, **kwargs)`. Arguments that do not fit are reported at `path`."""
    if not callable(target):
        raise InvalidTypeError(
            f"{path} names {checks.show(target)}, which is not callable. Name a class or function."
        )
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError):  # some built-in callables don't tell
        return target(*args, **kwargs)
    parameters = signature.parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        Section(path, kwargs).only(list(signature.parameters)[len(args) :])
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(
            f"{path} does not fit {getattr(target, '__name__', target)}: {error}. "
            f"Its parameters are: {', '.join(signature.parameters)}."
        ) from error
    with located(path):
        return target(*args, **kwargs)
