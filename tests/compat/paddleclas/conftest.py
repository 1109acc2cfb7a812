import pytest

from tests.compat.helpers import CONFIGS
from unisample.compat.paddleclas import (
    read_config,
)


@pytest.fixture(scope="module")
def sections():
    return read_config(CONFIGS / "paddleclas.yaml")["DataLoader"]
