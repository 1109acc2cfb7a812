"""The one suite, on each of our backends."""

import pytest

from unisample.testing import conformance_suite


def draw_torch():
    import torch

    return torch.rand(1, dtype=torch.float64).item()


def draw_paddle():
    import paddle

    return paddle.rand([1], dtype="float64").item()


def draw_jittor():
    import jittor

    return jittor.rand(1).item()


def suite(backend, **arguments):
    return pytest.mark.needs(backend)(conformance_suite(backend, **arguments))


TestNumpy = suite("numpy", tensor_type="numpy:ndarray")
TestTorch = suite(
    "torch",
    tensor_type="torch:Tensor",
    sampler_type="torch.utils.data:BatchSampler",
    loader_type="torch.utils.data:DataLoader",
    draw=draw_torch,
)
TestPaddle = suite(
    "paddle",
    tensor_type="paddle:Tensor",
    sampler_type="paddle.io:DistributedBatchSampler",
    loader_type="paddle.io:DataLoader",
    draw=draw_paddle,
)
TestJittor = suite(
    "jittor",
    tensor_type="jittor:Var",
    sampler_type="jittor.dataset:BatchSampler",
    loader_type="jittor.dataset:Dataset",
    draw=draw_jittor,
)
