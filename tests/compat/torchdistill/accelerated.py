"""One rank of a run under accelerate. It saves two epochs' indices in the given folder."""

import sys

import numpy as np
from accelerate import Accelerator

from tests.compat.helpers import CONFIGS, Pairs, pair_indices
from unisample.compat import torchdistill as td

accelerator = Accelerator(cpu=True)
config = td.load_yaml_file(CONFIGS / "torchdistill.yaml")["loaders"]["random"]
loader = accelerator.prepare(td.build_data_loader(Pairs(64), config, True, accelerator))
np.save(f"{sys.argv[1]}/{accelerator.process_index}.npy", [pair_indices(loader) for _ in range(2)])
accelerator.wait_for_everyone()
accelerator.end_training()
