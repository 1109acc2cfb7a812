import pytest

import unisample as us
from unisample.compat.torchdistill.cache import save_cache
from unisample.compat.torchdistill.wrappers import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)


@pytest.mark.parametrize(("index", "path"), [(7, "0007/0007"), (123456, "3456/123456")])
def test_file_names(tmp_path, index, path):
    dataset = CacheableDataset([("x", 0)] * (index + 1), tmp_path, default_idx2subpath)
    assert dataset[-1] == ("x", 0, {"cache_file_path": f"{tmp_path / path}.pt"})
    save_cache(f"{tmp_path / path}.pt", 5)
    assert dataset[index][2]["cached_data"] == 5


def test_samples_must_be_pairs():
    with pytest.raises(us.UnisampleError, match="sample 0 is 'ab'"):
        BaseDatasetWrapper(["ab"])[0]
