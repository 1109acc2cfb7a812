from unisample.workers.job import WorkerOptions as WorkerOptions  # SHIM
from unisample.workers.job import refuse_unused as refuse_unused  # SHIM
