"""Integer arithmetic: hashing, permutations, apportionment.

Every batch follows from these functions, so what they return never changes. A plan of your own
gets its randomness from the three that are named here.
"""

from unisample.order.public import permute, shuffled, uniform

__all__ = ["permute", "shuffled", "uniform"]
