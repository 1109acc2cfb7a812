"""What `unisample inspect` prints for a saved state."""

from __future__ import annotations

from unisample.cli import terminal
from unisample.reports.outlook import Outlook, Rest, Standing
from unisample.reports.report import counted, percent


def print_outlook(outlook: Outlook) -> None:
    """Where the sources stand, what would change, and the rest of the run."""
    terminal.print_line(
        f"{outlook.kind} on {counted(outlook.world_size, 'rank')} goes on in epoch "
        f"{outlook.epoch:,}, after {outlook.position:,} of {outlook.epoch_length:,} {outlook.unit}"
    )
    terminal.print_line()
    headings = ("source", "size", "pass", "taken", "of")
    terminal.print_table([headings, *map(_standing, outlook.sources)], numbers=range(1, 5))
    terminal.print_line()
    for line in _changes(outlook):
        terminal.print_line(line)
    _print_rest(f"Rest of epoch {outlook.epoch:,}", outlook.rest_of_epoch, outlook.tail)
    if (last := outlook.rest_of_run.last_epoch) > outlook.epoch:
        _print_rest(
            f"From the state to the end of epoch {last:,}", outlook.rest_of_run, outlook.tail
        )


def _standing(source: Standing) -> tuple[str, ...]:
    whole = (
        "its own plan" if source.pass_length is None else f"{source.pass_length:,} {source.unit}"
    )
    name = source.name + " (removed)" * source.removed
    return name, f"{source.size:,}", f"{source.pass_number:,}", f"{source.taken:,}", whole


def _changes(outlook: Outlook) -> list[str]:
    lines = ["Loading the state would change:", *(f"  {change}" for change in outlook.changes)]
    if not outlook.changes:
        unseen = ", as far as its format 1 records" * (outlook.format == 1)
        lines = [f"Loading the state would change nothing{unseen}."]
    if outlook.set_weights is not None:
        weights = ", ".join(f"{name} {weight:g}" for name, weight in outlook.set_weights.items())
        lines.append(f"The weights from set_weights still hold: {weights}")
    return lines


def _print_rest(title: str, rest: Rest, tail: str) -> None:
    terminal.print_line()
    terminal.print_line(
        f"{title}: {counted(rest.steps, 'step')}, {counted(rest.samples, 'sample')} "
        f"(tail={tail}: {rest.padded:,} padded, {rest.dropped:,} dropped)"
    )
    terminal.print_line()
    rows = [
        (
            part.name,
            f"{part.samples:,}",
            percent(part.share),
            f"{part.passes:.2g}" if 0 < part.passes < 0.01 else f"{part.passes:,.2f}",
        )
        for part in rest.sources
    ]
    terminal.print_table([("source", "samples", "share", "passes"), *rows], numbers=range(1, 4))
