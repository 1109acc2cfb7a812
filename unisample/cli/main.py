"""The command's arguments, and how it ends."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from unisample import __version__
from unisample.cli import backends, batches, compare, inspect
from unisample.cli.terminal import complain
from unisample.errors import UnisampleError, UnisampleWarning, suggest
from unisample.files import scalars
from unisample.sampling.steps import TAILS

_COMMANDS = {"inspect": inspect, "batches": batches, "compare": compare, "backends": backends}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, 1 for a mistake in a file or a value, or 2 for usage."""
    arguments = _parse(sys.argv[1:] if argv is None else list(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # between libraries, not for users
            warnings.simplefilter("default", UnisampleWarning)
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            status: int | None = _COMMANDS[arguments.command].command(arguments)
        sys.stdout.flush()
    except UnisampleError as error:
        complain("error", str(error))
        return 1
    except MemoryError:
        complain("error", "the plan does not fit in memory. Make its epochs or batches smaller.")
        return 1
    except BrokenPipeError:
        # The reader has all it wants, as `head` does. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _whole(text: str) -> int:
    try:
        return scalars.whole(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}.") from None


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="unisample", description="See what a plan will do, or compare two loaders."
    )
    parser.add_argument("--version", action="version", version=f"unisample {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    options: dict[str, list[str]] = {name: [] for name in _COMMANDS}
    parsers = {
        name: commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        for name, module in _COMMANDS.items()
    }

    def option(names: str, flag: str, about: str, **settings: Any) -> None:
        for name in names.split():
            parsers[name].add_argument(flag, help=about, **settings)
            options[name] += [flag] * flag.startswith("-")

    def number(names: str, flag: str, about: str, **settings: Any) -> None:
        option(names, flag, about, type=_whole, metavar=flag[2].upper(), **settings)

    option("inspect batches", "file", "a plan in YAML, TOML or JSON", metavar="FILE")
    about_state = "go on from a saved state; for packed rows, the packing is taken to be its own"
    option("inspect batches", "--state", about_state, metavar="STATE.json")
    about_step = (
        "from 0: the first of the run, the next after --state, or the first left in --epoch"
    )
    number("batches", "--step", about_step, required=True)
    number("batches", "--epoch", "the epoch that --step counts in, from 0")
    number("batches", "--rank", "default: every rank")
    number("inspect batches", "--world-size", "the number of ranks; default 1", default=1)
    number("inspect", "--epochs", "of the whole run; default 1, or to the end of --state's epoch")
    option("inspect batches", "--tail", "the rule for an epoch's last step", choices=TAILS)
    number("inspect", "--num-workers", "worker processes on each rank, for Blocks; default 0")
    option("inspect batches", "--rotate", "as for a loader with rotate=True", action="store_true")
    option("inspect", "--plot", "draw shares and coverage into a file", metavar="OUT.png")
    option("compare", "first", "a file that us.record has written", metavar="A")
    option("compare", "second", "another", metavar="B")
    about_rtol = "how far a sample's floats may differ, as a share of their norm; default 1e-5"
    option("compare", "--rtol", about_rtol, type=float, default=1e-5, metavar="R")
    option("backends", "names", "default: all", nargs="*", metavar="NAME")
    number("backends", "--timeout", "seconds for each to load; default 600", default=600)
    option(
        "inspect batches compare backends", "--json", "print JSON, for scripts", action="store_true"
    )

    if argv and not argv[0].startswith("-") and argv[0] not in _COMMANDS:
        _unknown(parser, argv[0], list(_COMMANDS))
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        _unknown(parsers[arguments.command], unknown[0], options[arguments.command])
    return arguments


def _unknown(parser: argparse.ArgumentParser, word: str, known: list[str]) -> NoReturn:
    parser.error(f"{word!r} is unknown. {suggest(word.partition('=')[0], known)}")
