"""The private name of Paddle's that the adapter uses."""

# Its `_worker_info` is the only way to make `paddle.io.get_worker_info` work.
from paddle.io.dataloader import worker

__all__ = ["worker"]
