import numpy as np
import pytest

from tests.compat.helpers import flat
from tests.compat.paddleclas.helpers import on_ranks


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_repeated_augmentation_has_the_originals_order(sections, ranks):
    order = np.repeat(np.random.RandomState(0).permutation(600), 3)
    for rank, sampler in enumerate(on_ranks(range(600), sections["Repeated"]["sampler"], ranks)):
        assert flat(sampler) == order[rank::ranks][: 512 // ranks].tolist()
