"""Trains on folders of JPEG files, some cut short. Argument: the step to stall at, or 0."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import unisample as us


class Folder:
    def __init__(self, name):
        self.paths, self.label = sorted(Path(name).glob("*.jpg")), float(name == "cats")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        left, top = us.batch_info().rng.integers(16, size=2).tolist()
        with Image.open(self.paths[index]) as image:
            piece = image.crop((left, top, left + 16, top + 16))
        return piece, np.float32(self.label), self.paths[index].stem


def main(stall_at):
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    rank, checkpoint = torch.distributed.get_rank(), Path("checkpoint.pt")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16 * 16 * 3, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    plan = us.Mix([us.Source(Folder("cats"), 3), us.Source(Folder("dogs"), 1)], 4, seed=5)
    loader = us.loader(plan.dataset, plan, backend="torch", num_workers=2, max_errors=5)
    log = []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        log = json.loads(Path(f"rank{rank}.json").read_text())[: saved["step"]]
    for epoch in range(loader.state_dict()["epoch"], 2):
        loader.set_epoch(epoch)
        for images, labels, names in loader:
            loss = (model(images.flatten(1) / 255)[:, 0] - labels).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            log.append([list(names), int(images.sum()), loss.item()])
            Path(f"rank{rank}.json").write_text(json.dumps(log))
            if rank == 0 and len(log) % 3 == 0:
                state = {"model": model.state_dict(), "loader": loader.state_dict()}
                torch.save({**state, "step": len(log)}, checkpoint)
            if len(log) == stall_at:
                Path(f"{rank}.tmp").write_text(str(os.getpid()))
                os.rename(f"{rank}.tmp", f"{rank}.pid")
                time.sleep(600)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]))
