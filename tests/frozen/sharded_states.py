"""States of sharded streams on two ranks with two workers, in `sharded_states.json`.

They were saved after five steps by the release whose parts each rounded their shares alone, and
are kept with the batches that it went on to give.
"""

from pathlib import Path

import unisample as us
from tests.streams.sources import Parts, load

FILE = Path(__file__).with_name("sharded_states.json")
CASES = {f"{until}, rank {rank}": (until, rank) for until in (100, "longest") for rank in range(2)}


def loader(until, rank):
    sources = [us.Source(Parts(range(90)), 2), us.Source(Parts(range(90, 107)), 1)]
    mix = us.StreamMix(sources, 4, until=until)
    return load(mix, rank, 2, num_workers=2, tail="exact", multiprocessing_context=None)
