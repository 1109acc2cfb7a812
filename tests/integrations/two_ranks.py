"""What one rank of torchrun does for test_two_ranks.py."""

import functools
import itertools

import unisample as us
from tests.distributed.launchers import report
from tests.integrations.loaders import UNEVEN, InParts, bare, lists, loader, outcome, sized
from tests.streams.sources import Parts


def with_accelerate():
    import torch
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    accelerator, found = Accelerator(cpu=True), {}
    for name, made in {"loader": loader(num_workers=1), "bare": bare(rank=0, world_size=1)}.items():
        prepared = accelerator.prepare(made)
        found[name] = [len(prepared), lists(prepared), lists(prepared)]
    found["sharded"] = outcome(lambda: lists(accelerator.prepare(bare())))
    found["unwrapped"] = outcome(lambda: lists(prepare_data_loader(loader())))
    dispatching = {"dispatch_batches": True, "put_on_device": True, "device": accelerator.device}
    found["dispatched"] = outcome(lambda: lists(prepare_data_loader(bare(), **dispatching)))
    found["whole"] = outcome(lambda: lists(accelerator.prepare(loader(rank=0, world_size=1))))

    def gathered(plan):
        padded = accelerator.prepare(loader(plan, tail="pad"))
        return [n for batch in padded for n in accelerator.gather_for_metrics(batch).tolist()]

    found["gathered"] = [gathered(us.Batches(size, 4)) for size in (13, 16, 17)]
    found["padded"] = outcome(lambda: gathered(us.Mix([8, 5], 4)))
    own = accelerator.prepare(torch.utils.data.DataLoader(range(64), 4))
    names = ("total_batch_size", "total_dataset_length", "end_of_dataloader", "device")
    found["attributes"] = [
        [[repr(getattr(each, name)) for name in names] for _ in each]
        for each in (own, accelerator.prepare(loader()))
    ]
    # accelerate makes a mesh only for GPUs, so this one is put where it would stand.
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    accelerator.state.device_mesh = mesh
    found["tensor parallel"] = outcome(lambda: lists(accelerator.prepare(loader())))
    accelerator.state.device_mesh = None

    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(loader())
    prepared.set_epoch(2)
    for step, _ in enumerate(prepared, 1):
        if step == 3:
            accelerator.save_state("accelerate")
    accelerator.wait_for_everyone()
    accelerator.load_state("accelerate")
    found["resumed"] = lists(prepared)

    for name, source in {"iterable": range(32), "callable": Parts(range(32))}.items():
        streams = []
        for _ in range(2):
            accelerator, mix = (
                Accelerator(cpu=True),
                us.StreamMix([us.Source(source, 1)], 2, until=32),
            )
            stream = accelerator.prepare(us.loader(mix, backend="torch"))
            if streams:
                accelerator.load_state(name)
            streams.append(lists(itertools.islice(stream, 3)))
            accelerator.wait_for_everyone()
            accelerator.save_state(name)
            accelerator.wait_for_everyone()
        found[name] = [streams[0] + streams[1], lists(us.loader(mix, backend="torch"))[:6]]

    accelerator = Accelerator(cpu=True)
    list(itertools.islice(accelerator.prepare(InParts()()), 71))
    accelerator.save_state("accelerate in parts")
    return found


def with_lightning():
    from tests.integrations import lightning_runs

    fit = functools.partial(lightning_runs.fit, devices=2, max_epochs=3)
    predict = functools.partial(lightning_runs.predict, devices=2)
    found = {}
    for name, make in {"loader": loader, "bare": bare}.items():
        for hook in (False, True):
            found[f"fit {name} {hook}"] = fit(make, hook=hook)
            exact = functools.partial(make, UNEVEN, tail="exact")
            found[f"predict {name} {hook}"] = predict(exact, hook=hook)
        found[f"padded {name}"] = outcome(
            lambda make=make: predict(lambda: make(UNEVEN, tail="pad"))
        )
    found["another world"] = outcome(lambda: fit(lambda: bare(rank=0, world_size=1)))

    working = functools.partial(loader, num_workers=1)
    fit(working, callbacks=[lightning_runs.checkpoints("middle", every_n_train_steps=11)])
    fit(loader, callbacks=[lightning_runs.checkpoints("end")])
    fit(loader, callbacks=[lightning_runs.checkpoints("last", every_n_train_steps=8)])
    saving = lightning_runs.checkpoints("in parts", every_n_train_steps=71)
    fit(InParts(), callbacks=[saving], max_epochs=1)
    found["middle"], found["end"] = fit(working, "middle/11.ckpt"), fit(loader, "end/16.ckpt")
    found["from one device"] = [
        outcome(lambda size=size: fit(lambda: loader(sized(size)), "alone/4.ckpt"))
        for size in (4, 2)
    ]
    found["mean"] = lightning_runs.mean(loader(us.Batches(13, 4), tail="exact"), devices=2)
    return found


if __name__ == "__main__":
    import torch

    findings = {"accelerate": with_accelerate(), "lightning": with_lightning()}
    report(torch.distributed.get_rank(), findings)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
