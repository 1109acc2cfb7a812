from unisample.sampling.block_advice import Processes as Processes  # noqa  # SHIM
from unisample.sampling.block_advice import count_readers as readers_met  # noqa  # SHIM
from unisample.sampling.block_advice import ReaderCount as Met  # noqa  # SHIM
