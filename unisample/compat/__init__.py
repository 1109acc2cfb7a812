"""Other projects' signatures and configs, said in plans, samplers and loaders.

There is a package for each project: `torch`, `paddle`, `paddleclas` and `torchdistill`.
"""

from unisample.compat.config import Deferred, read_config

__all__ = ["Deferred", "read_config"]
