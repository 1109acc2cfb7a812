"""What makes a sampler and a loader into one framework's own kind of object."""

from unisample.backends.discovery import available_backends, load_backend
from unisample.backends.protocol import Backend
from unisample.workers.job import WorkerHooks, WorkerInfo

__all__ = ["Backend", "WorkerHooks", "WorkerInfo", "available_backends", "load_backend"]
