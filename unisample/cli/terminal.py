"""All that the command prints. Names come from files, so nothing is ever read as markup."""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from unisample.errors import MissingDependencyError, escaped

if TYPE_CHECKING:
    from rich.console import Console


def require(module: str, purpose: str) -> None:
    """Say what to install, if a library of the `cli` extra is missing."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f'{purpose} needs {module}. Install it with: pip install "unisample[cli]"'
        ) from error


def complain(kind: str, message: str) -> None:
    """Print an error or a warning to the standard error."""
    print(f"unisample: {kind}: {escaped(message)}", file=sys.stderr)


def print_json(data: object) -> None:
    """Print JSON, in ASCII so that it reads the same whatever the console's encoding."""
    print(json.dumps(data, indent=2))


def print_line(line: str = "", style: str | None = None) -> None:
    """Print one line, however long."""
    _console().print(escaped(line), style=style, soft_wrap=True)


def print_table(rows: Sequence[Sequence[str]], numbers: Collection[int]) -> None:
    """Print rows under the first one's headings. The columns `numbers` are never cut or wrapped."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table, console = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), _console()
    least = 0
    for at, column in enumerate(zip(*rows, strict=True)):
        is_number = at in numbers
        table.add_column(
            column[0], justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
        least += 3 + min(max(map(len, column)), 100 if is_number else 16)
    for row in rows[1:]:
        table.add_row(*(Text(escaped(cell)) for cell in row))
    console.width = max(console.width, least)
    console.print(table)


@contextlib.contextmanager
def working(message: str, *, quiet: bool) -> Iterator[None]:
    """Show a spinner on a terminal meanwhile. Output for scripts is `quiet`, and needs no rich."""
    if quiet:
        yield
        return
    require("rich", "The command's table")
    with _console(stderr=True).status(message) if sys.stderr.isatty() else contextlib.nullcontext():
        yield


def _console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
