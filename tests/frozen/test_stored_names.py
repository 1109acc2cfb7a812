"""Saved states name the classes of plans and orders, so those names never change."""

import importlib

import unisample as us
from unisample.compat.ordered import Order
from unisample.plans.fingerprint import stored_name

RELEASED = {
    *("Batches", "Buckets", "Distinct", "Mix", "MultiScale", "PK", "Repeated", "Weighted"),
    *("Grouped", "Identities", "OneScale", "Ordered", "Rounds", "TextScales", "Unsharded"),
    *("PaddleDistributed", "RepeatedAugment", "Sequential", "TorchDistributed", "TorchRandom"),
    *("Adopted", "ForeignBatches", "ForeignOrder", "RankBatches"),
}


def subclasses(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def test_every_released_name_is_pinned():
    for project in ("torch", "paddle", "paddleclas", "torchdistill"):
        importlib.import_module(f"unisample.compat.{project}")
    for name in us.__all__:
        getattr(us, name)
    kinds = [*subclasses(us.Plan), *subclasses(Order)]
    assert {vars(kind).get("_stored_name") for kind in kinds} >= RELEASED


def test_a_subclass_goes_by_its_own_name():
    class Mine(us.Batches):
        pass

    assert [stored_name(kind(4, 2)) for kind in (us.Batches, Mine)] == ["Batches", "Mine"]
