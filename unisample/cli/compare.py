"""Say whether two recordings hold the same batches. The status is 0 if so, and 1 if not."""

from __future__ import annotations

import argparse
import dataclasses

from unisample.cli import terminal
from unisample.errors import UnisampleError
from unisample.recordings.comparison import compare


def command(arguments: argparse.Namespace) -> int:
    """As with `diff`, the status for a bad file is 2."""
    try:
        found = compare(arguments.first, arguments.second, arguments.rtol)
    except UnisampleError as error:
        terminal.complain("error", str(error))
        return 2
    if arguments.json:
        terminal.print_json(dataclasses.asdict(found))
    else:
        print(found)
    return 0 if found.same else 1
