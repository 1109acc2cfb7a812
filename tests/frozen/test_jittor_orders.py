import json

import pytest

from tests.frozen.jittor_orders import FILE, ON_THREE_RANKS, ORDERS, entry

pytestmark = pytest.mark.needs("jittor")
RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_the_order_is_the_same(name):
    assert entry(name) == RELEASED[name]


def test_every_case_is_recorded():
    assert set(RELEASED) == {*ORDERS, *ON_THREE_RANKS}
