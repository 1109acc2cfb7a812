"""One leg of a run on streams, for test_kill.py. Arguments: as for killed_run.py.

Each rank logs every batch, and saves its loader's state after every third step.
"""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import webdataset as wds

import unisample as us
from tests.distributed import rank_checks

PARTS, FILES, ROWS = 12, 24, 6


def write_files(folder):
    for number in range(FILES):
        names = [f"{number}-{row}" for row in range(ROWS)]
        with wds.TarWriter(str(folder / f"web-{number:02}.tar")) as writer:
            for name in names:
                writer.write({"__key__": name, "txt": f"web {name}"})
        books = datasets.Dataset.from_dict({"txt": [f"book {name}" for name in names]})
        books.to_parquet(folder / f"books-{number:02}.parquet")


def read_shard(url):
    return wds.WebDataset([url], shardshuffle=False, nodesplitter=None).decode()


def texts(samples):
    return [sample["txt"] for sample in samples]


def make_loader(folder, backend, **options):
    urls = list(map(str, folder.glob("web-*.tar")))
    files = sorted(map(str, folder.glob("books-*.parquet")))
    books = datasets.IterableDataset.from_parquet(files, cache_dir=str(folder / "cache"))
    sources = [
        us.Source(lambda shard: shard.split(urls, read_shard, shuffle=4), 2),
        us.Source(books.shuffle(seed=0, buffer_size=3), 1),
    ]
    mix = us.StreamMix(sources, 4, until=288, parts=PARTS, seed=3)
    return us.loader(mix, backend=backend, collate_fn=texts, **options)


def main(backend, stall_at):
    framework = getattr(rank_checks, backend.title())()
    rank, loader = framework.start(), make_loader(Path.cwd(), backend, num_workers=2)
    if (checkpoint := Path("checkpoint.json")).exists():
        files = Path().glob(f"torch-{json.loads(checkpoint.read_text())['step']}-*.json")
        loader.load_state_dict([json.loads(file.read_text()) for file in files])
    with open(f"{backend}{rank}.jsonl", "w", buffering=1) as log:
        for step, batch in enumerate(loader, 1):
            print(json.dumps(batch), file=log)
            if stall_at and step % 3 == 0:
                Path(f"{backend}-{step}-{rank}.json").write_text(json.dumps(loader.state_dict()))
                framework.total([step])  # all ranks' states are written before the step is named
                if rank == 0:
                    checkpoint.write_text(json.dumps({"step": step}))
            if step == stall_at:
                Path(f"{backend}{rank}.tmp").write_text(str(os.getpid()))
                os.rename(f"{backend}{rank}.tmp", f"{backend}{rank}.pid")
                time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
