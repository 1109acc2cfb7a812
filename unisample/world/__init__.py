"""Which of how many processes this is."""

from unisample.world.locator import Locator, find_world, look_around
from unisample.world.ranks import ALONE, World

__all__ = ["ALONE", "Locator", "World", "find_world", "look_around"]
