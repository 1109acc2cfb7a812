import pytest

from unisample.compat.torchdistill import registries


@pytest.fixture
def own_registries(monkeypatch):
    """What the test registers with unisample is gone after it."""
    for registry in (registries.WRAPPERS, registries.BATCH_SAMPLERS, registries.COLLATE_FUNCS):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
