"""All the private names of torch's that the adapter uses."""

# What `default_collate` is made of, which torch's manual names as the way to extend it; pinning a
# whole batch; and `worker._worker_info`, the only way to make `get_worker_info` work.
from torch.utils.data._utils import collate, worker
from torch.utils.data._utils.pin_memory import pin_memory

__all__ = ["collate", "pin_memory", "worker"]
