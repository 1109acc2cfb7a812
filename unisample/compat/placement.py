from unisample.compat.ranks import RankPlan as Placement  # noqa  # SHIM
from unisample.compat.ranks import ReplanningSampler as PlacedSampler  # noqa  # SHIM
from unisample.compat.ranks import backend_group as backend_group  # SHIM
from unisample.compat.ranks import locator_on as locator_on  # SHIM
from unisample.compat.ranks import sampler_backend as sampler_backend  # SHIM
