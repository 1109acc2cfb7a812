"""Pre-train a tiny model from Parquet files, and count how often each row group is opened.

    GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 \
        examples/pretrain_from_parquet.py [--folder corpus]

It writes the files first: Python's language reference and its `logging` package, with a paragraph a
sample and a byte a token. It needs torch and pyarrow, and also runs without torchrun.
"""

from __future__ import annotations

import argparse
import functools
import os
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch import nn

import unisample as us

# These make 12 and 4 rows of each batch. With whole shares, a row group stays with one rank.
WEIGHTS, BATCH = {"prose": 3, "code": 1}, 16
FILES, GROUP, WINDOW = 3, 16, 4
ROW, WIDTH, VOCABULARY = 96, 32, 256


def write_corpus(folder: Path) -> None:
    modules = sorted(Path(sysconfig.get_path("stdlib"), "logging").glob("*.py"))
    texts = {"prose": "".join(topics.values()).encode()}
    texts["code"] = b"".join(path.read_bytes() for path in modules)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        paragraphs = [list(part) for part in text.split(b"\n\n") if part]
        for number in range(FILES):
            own = paragraphs[number::FILES]
            tokens = pa.array(own, pa.list_(pa.uint8()))
            table = pa.table({"tokens": tokens, "length": list(map(len, own))})
            pq.write_table(table, folder / f"{name}-{number}.parquet", row_group_size=GROUP)


class Paragraphs:
    """The samples of some Parquet files. The row groups that were read last stay open."""

    def __init__(self, paths: list[Path]) -> None:
        files = [pq.ParquetFile(path) for path in paths]
        self.groups = [(file, n) for file in files for n in range(file.num_row_groups)]
        self.sizes = [file.metadata.row_group(n).num_rows for file, n in self.groups]
        self.starts = np.cumsum([0, *self.sizes])
        self.lengths = np.concatenate([file.read(["length"])["length"] for file in files])
        self.group = functools.lru_cache(2 * WINDOW)(self.open)

    def open(self, number: int) -> Any:
        file, within = self.groups[number]
        return file.read_row_group(within, ["tokens"])["tokens"]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        number = int(self.starts.searchsorted(index, side="right")) - 1
        tokens = self.group(number)[int(index - self.starts[number])].values.to_numpy()
        return {"input_ids": tokens, "labels": tokens}


class Model(nn.Module):
    """One layer of attention, in which a token sees only the earlier ones of its own sample."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(ROW, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        segments, is_later = batch["segment_ids"], torch.ones(ROW, ROW, dtype=torch.bool).triu(1)
        is_hidden = is_later | (segments[:, :, None] != segments[:, None, :])
        states = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        scores = self.head(self.layer(states, is_hidden)[:, :-1])
        return nn.functional.cross_entropy(scores.flatten(0, 1), batch["labels"][:, 1:].flatten())


def source(name: str, data: Paragraphs, ranks: int) -> us.Source:
    rows = us.Packed(data, data.lengths, ROW, split=True, blocks=data.sizes)
    blocks = us.Blocks(rows.blocks, window=WINDOW, readers=ranks)
    return us.Source(rows, WEIGHTS[name], name=name, shuffle=blocks)


def train(plan: us.Mix) -> list[float]:
    """Each step's loss on this rank, over one epoch."""
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model()) if dist.is_initialized() else Model()
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for batch in us.loader(plan.dataset, plan, backend="torch"):
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default="corpus", help="where the files are written")
    folder = parser.parse_args().folder
    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    if rank == 0:
        write_corpus(folder)
    if ranks > 1:
        dist.init_process_group("gloo")
        dist.barrier()

    corpus = {name: Paragraphs(sorted(folder.glob(f"{name}-*.parquet"))) for name in WEIGHTS}
    plan = us.Mix(
        [source(name, data, ranks) for name, data in corpus.items()], BATCH, until="longest"
    )
    losses = train(plan)

    opens = torch.tensor([data.group.cache_info().misses for data in corpus.values()])
    if ranks > 1:
        dist.all_reduce(opens)
        dist.destroy_process_group()
    if rank == 0:
        for steps in np.array_split(np.arange(len(losses)), 5):
            print(f"steps {steps[0]} to {steps[-1]}: loss {np.take(losses, steps).mean():.2f}")
        for own, count in zip(us.inspect(plan, world_size=ranks).sources, opens, strict=True):
            groups = len(corpus[own.name].groups)
            print(
                f"{own.name}: {own.passes:.2f} passes over {groups} row groups, "
                f"each opened {count / groups / own.passes:.2f} times a pass"
            )


if __name__ == "__main__":
    main()
