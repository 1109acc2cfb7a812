"""What differs between the backends, for tests that run on all."""

import importlib

import numpy as np


def name_of(api):
    return api.__name__.rpartition(".")[2]


def tensor_maker(api):
    """From an array to the backend's tensor."""
    name = name_of(api)
    function = {"numpy": "array", "torch": "as_tensor", "paddle": "to_tensor", "jittor": "array"}
    return getattr(importlib.import_module(name), function[name])


def seed_script(api, seed):
    """What a script does to seed its framework."""
    api.backend.seed(seed)
    np.random.seed(seed)


def lists(loader):
    return [batch.tolist() for batch in loader]
