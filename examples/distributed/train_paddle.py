"""Train on Paddle. Kill it at any time, and run it again to go on.

GLOO_SOCKET_IFNAME=lo PADDLE_DISTRI_BACKEND=gloo \\
    python -m paddle.distributed.launch --host 127.0.0.1 --nproc_per_node 2 train_paddle.py
"""

import paddle
import paddle.distributed as dist
from job import CLASSES, FEATURES, LEARNING_RATE, Job


def main() -> None:
    is_launched = dist.get_world_size() > 1
    if is_launched:
        dist.init_parallel_env()
    job = Job("paddle", dist.get_rank())

    linear = paddle.nn.Linear(FEATURES, CLASSES)
    linear.set_state_dict({"weight": job.weight.T.copy(), "bias": job.bias})
    model = paddle.DataParallel(linear) if is_launched else linear
    optimizer = paddle.optimizer.SGD(LEARNING_RATE, parameters=model.parameters())

    def step(points: paddle.Tensor, labels: paddle.Tensor) -> float:
        loss = paddle.nn.functional.cross_entropy(model(points), labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    job.run(step, lambda: (linear.weight.numpy().T, linear.bias.numpy()))

    with paddle.no_grad():
        counts = paddle.to_tensor(job.count(lambda points: linear(points).numpy()))
    if is_launched:
        dist.all_reduce(counts)
    job.report(*counts.tolist())


if __name__ == "__main__":
    main()
