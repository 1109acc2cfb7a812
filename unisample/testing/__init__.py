"""The conformance suite that every backend passes. It needs the extra `testing`."""

from __future__ import annotations

import sys
from collections.abc import Callable

from unisample.errors import MissingDependencyError

__all__ = ["conformance_suite"]


def conformance_suite(
    backend: str,
    *,
    tensor_type: type | str | None = None,
    sampler_type: type | str | None = None,
    loader_type: type | str | None = None,
    draw: Callable[[], float] | None = None,
) -> type:
    """A class of tests, which pytest runs if a test module gives it a name that starts with Test.

    Nothing is imported from the backend until a test runs. So that a test module needs no import of
    the framework either, a type may be given by its name, as in "torch:Tensor".

    Args:
        backend: the name of the backend's entry point.
        tensor_type: what its batches must hold. None accepts whatever NumPy can read.
        sampler_type: what its batch samplers must be, if anything.
        loader_type: what its loaders must be, if anything.
        draw: a picklable function that gives a number from the framework's global generator, if
            it has one. It shows whether the backend's `seed` works.
    """
    # Imported here, since a spawned worker imports this package for its datasets.
    try:
        import pytest
    except ImportError as error:
        raise MissingDependencyError(
            'The conformance suite needs pytest. Install it with: pip install "unisample[testing]"'
        ) from error
    if (tests := f"{__name__}.suite") not in sys.modules:
        pytest.register_assert_rewrite(tests)
    from unisample.testing.subject import Subject
    from unisample.testing.suite import Suite

    subject = Subject(backend, tensor_type, sampler_type, loader_type, draw)
    return type("Conformance", (Suite,), {"subject": subject})
