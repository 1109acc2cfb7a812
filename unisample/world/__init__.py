"""Which of how many processes this is."""

from unisample.world.locator import Locator, find_world, has_other_ranks, look_around
from unisample.world.ranks import ALONE, World

__all__ = ["ALONE", "Locator", "World", "find_world", "has_other_ranks", "look_around"]
