import pytest


@pytest.fixture(scope="session")
def jt():
    import jittor

    return jittor


@pytest.fixture(scope="session")
def api():
    import unisample.backends.jittor

    return unisample.backends.jittor
