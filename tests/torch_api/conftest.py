import importlib

import pytest

from tests.conftest import BACKENDS


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=pytest.mark.needs(name)) for name in BACKENDS]
)
def api(request):
    """Each backend's module in turn."""
    return importlib.import_module(f"unisample.backends.{request.param}")
