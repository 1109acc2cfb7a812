"""Train on Jittor. Kill it at any time, and run it again to go on.

mpirun --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo -np 2 python train_jittor.py
"""

import jittor as jt
from job import CLASSES, FEATURES, LEARNING_RATE, Job


def main() -> None:
    job = Job("jittor", jt.rank)

    linear = jt.nn.Linear(FEATURES, CLASSES)
    linear.load_parameters({"weight": job.weight.copy(), "bias": job.bias})
    optimizer = jt.optim.SGD(linear.parameters(), LEARNING_RATE)

    def step(points: jt.Var, labels: jt.Var) -> float:
        loss = jt.nn.cross_entropy_loss(linear(points), labels)
        optimizer.step(loss)  # under MPI it averages the gradients
        # Jittor is lazy: without this, ranks might run their collectives at different times.
        jt.sync_all()
        return loss.item()

    job.run(step, lambda: (linear.weight.numpy(), linear.bias.numpy()))

    with jt.no_grad():
        counts = jt.array(job.count(lambda points: linear(points).numpy()))
    if jt.in_mpi:
        counts = counts.mpi_all_reduce("add")
    job.report(*counts.numpy().tolist())


if __name__ == "__main__":
    main()
