"""One sampler for every framework."""

__version__ = "0.1.0"
