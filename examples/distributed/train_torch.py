"""Train on PyTorch. Kill it at any time, and run it again to go on.

GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_torch.py
"""

import os

import torch
import torch.distributed as dist
from job import CLASSES, FEATURES, LEARNING_RATE, Job


def train(job: Job, linear: torch.nn.Linear, is_launched: bool) -> None:
    # The wrapper ends with this function: if it outlives the process group, the exit may hang.
    model = torch.nn.parallel.DistributedDataParallel(linear) if is_launched else linear
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

    def step(points: torch.Tensor, labels: torch.Tensor) -> float:
        loss = torch.nn.functional.cross_entropy(model(points), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    job.run(step, lambda: (linear.weight.detach().numpy(), linear.bias.detach().numpy()))


def main() -> None:
    is_launched = "RANK" in os.environ
    if is_launched:
        dist.init_process_group("gloo")
    job = Job("torch", dist.get_rank() if is_launched else 0)

    linear = torch.nn.Linear(FEATURES, CLASSES)
    linear.load_state_dict({"weight": torch.tensor(job.weight), "bias": torch.tensor(job.bias)})
    train(job, linear, is_launched)

    with torch.no_grad():  # without the wrapper, whose forward pass may wait for the other ranks
        counts = torch.tensor(job.count(lambda points: linear(points).numpy()))
    if is_launched:
        dist.all_reduce(counts)
        dist.destroy_process_group()
    job.report(*counts.tolist())


if __name__ == "__main__":
    main()
