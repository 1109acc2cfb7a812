"""Integer arithmetic: hashing, permutations, apportionment.

Every batch that unisample has ever given follows from these functions. Change how they compute,
never what they return.
"""
