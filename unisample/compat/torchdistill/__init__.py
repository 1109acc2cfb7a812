"""torchdistill's data loader configs, wrappers and registries, on any backend.

A name is looked up among what you registered here, the built-in wrappers and batch samplers, what
torchdistill's registries hold if the program has imported them, and last the built-in collate
functions. A warning says if a built-in one hides a class of yours.
"""

from unisample.compat.config import read_config as load_yaml_file
from unisample.compat.torchdistill.cache import load_cache, save_cache
from unisample.compat.torchdistill.config import build_data_loader, build_data_loaders
from unisample.compat.torchdistill.grouped import GroupedBatchSampler, create_aspect_ratio_groups
from unisample.compat.torchdistill.registries import (
    get_batch_sampler,
    get_collate_func,
    get_dataset_wrapper,
    register_batch_sampler,
    register_collate_func,
    register_dataset_wrapper,
    register_import,
)
from unisample.compat.torchdistill.wrappers import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)
from unisample.data.split import split_dataset

__all__ = [
    "BaseDatasetWrapper",
    "CacheableDataset",
    "GroupedBatchSampler",
    "build_data_loader",
    "build_data_loaders",
    "create_aspect_ratio_groups",
    "default_idx2subpath",
    "get_batch_sampler",
    "get_collate_func",
    "get_dataset_wrapper",
    "load_cache",
    "load_yaml_file",
    "register_batch_sampler",
    "register_collate_func",
    "register_dataset_wrapper",
    "register_import",
    "save_cache",
    "split_dataset",
]
