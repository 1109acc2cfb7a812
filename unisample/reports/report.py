"""The figures of a run from its start, and their text."""

from __future__ import annotations

import dataclasses

from unisample.errors import escaped
from unisample.protocols import State
from unisample.reports.coverage import Precision
from unisample.sampling.steps import Tail

_SIGNS = {"exact": "", "estimate": "about ", "bound": "at most "}


@dataclasses.dataclass(frozen=True)
class SourceReport:
    """One source's part in a run, over all ranks and epochs. A plan that is no `Mix` has one.

    Attributes:
        name: the source's name, or "source 0" and so on.
        size: its samples.
        share_asked: its share by the weights, after temperature, averaged over a schedule.
        share_given: its share of the samples given, or under `by="batch"` of the batches.
        samples: how many it gives, with repeats and padding.
        passes: `samples / size`.
        padded: how many of those top up last steps.
        dropped: its samples that last steps, or the `drop_last` of `Distinct`, leave out.
        never_seen: its samples that no rank ever gets.
        never_seen_is: "exact", unless millions of indices would have to be drawn to tell. It is
            then an "estimate", the expected number, or a "bound" that the true one doesn't pass. A
            plan that must be drawn gives a bound after 67 million draws, or sooner if it is huge or
            inside a mix.
        ranks_without: the ranks that get none of it though there is plenty for all, judged by
            the run's first steps.
        block_opens: under `Blocks`, how often each block is opened in a pass, judged by the first
            million samples of up to 4 epochs.
        slowest_rank: for a `Buckets` on several ranks, the cost of each step's costliest batch
            over that of its mean one, each summed over the first epoch, or over random steps
            of a long one. A cost is the longest length times the count. Otherwise None.
        blocks_kept_open: how many of its blocks each process must keep open for `block_opens`
            to hold.
    """

    name: str
    size: int
    share_asked: float
    share_given: float
    samples: int
    passes: float
    padded: int
    dropped: int
    never_seen: int
    never_seen_is: Precision
    ranks_without: int = 0
    block_opens: float | None = None
    slowest_rank: float | None = None
    blocks_kept_open: int | None = None


@dataclasses.dataclass(frozen=True)
class Report:
    """What a run will do. Counts are over all ranks and epochs, unless their name says otherwise.

    Attributes:
        kind: the plan's class.
        world_size: the number of ranks.
        epochs: the number of epochs.
        tail: the rule for the last step.
        shares_count: what shares are shares of: "samples" or "batches".
        steps_per_epoch: the first epoch's steps, on the ranks that take the most.
        short_ranks: the ranks that take one step fewer there, under `tail="exact"`.
        steps: the steps of the whole run.
        samples: the samples given, with repeats and padding.
        padded: how many of those top up last steps.
        dropped: the samples that last steps, or the `drop_last` of `Distinct`, leave out.
        sources: a `SourceReport` for each source.
        warnings: what is probably a mistake. That includes a source that is repeated 50 times and 5
            times an epoch, and padding or dropping over 5 % of the run.
    """

    kind: str
    world_size: int
    epochs: int
    tail: Tail
    shares_count: str
    steps_per_epoch: int
    short_ranks: int
    steps: int
    samples: int
    padded: int
    dropped: int
    sources: tuple[SourceReport, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> State:
        """The report as a JSON object."""
        data = dataclasses.asdict(self)
        return {**data, "sources": list(data["sources"]), "warnings": list(self.warnings)}

    def __str__(self) -> str:
        rows = [list(map(escaped, row)) for row in table(self)]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows
        ]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(map(escaped, [*summary(self), *lines, *warnings]))


def summary(report: Report) -> list[str]:
    """The lines above the table."""
    short = f" (one fewer on {counted(report.short_ranks, 'rank')})" if report.short_ranks else ""
    is_typical = report.steps == report.epochs * report.steps_per_epoch
    return [
        f"{report.kind} on {counted(report.world_size, 'rank')}: "
        f"{counted(report.steps_per_epoch, 'step')} "
        f"{'an epoch' if is_typical else 'in the first epoch'}{short}",
        f"{counted(report.epochs, 'epoch')}: {counted(report.steps, 'step')}, "
        f"{counted(report.samples, 'sample')}",
        f"Last steps (tail={report.tail}): {counted(report.padded, 'sample')} padded, "
        f"{report.dropped:,} dropped",
        *["Shares count batches, not samples"] * (report.shares_count == "batches"),
        *(
            f"Blocks of {source.name}: each is opened {source.block_opens:.3g} times a pass, "
            f"if each process keeps {source.blocks_kept_open} open"
            for source in report.sources
            if source.block_opens is not None
        ),
        *(
            f"Slowest rank ({source.name}): {source.slowest_rank:.2f} times the mean cost"
            for source in report.sources
            if source.slowest_rank is not None
        ),
    ]


def table(report: Report) -> list[tuple[str, ...]]:
    """The headings, and a row for each source."""
    rows = [
        (
            source.name,
            f"{source.size:,}",
            percent(source.share_asked),
            percent(source.share_given),
            decimal(source.passes),
            never_seen(source),
        )
        for source in report.sources
    ]
    return [("source", "size", "asked", "given", "passes", "never seen"), *rows]


def never_seen(source: SourceReport) -> str:
    """The number of samples never seen, with a word on it unless it is exact."""
    return f"{_SIGNS[source.never_seen_is]}{source.never_seen:,}"


def percent(share: float) -> str:
    """A share, which reads as 0 only if it is."""
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.1%}"


def decimal(passes: float) -> str:
    """A number of passes, which reads as 0 only if it is."""
    return f"{passes:.2g}" if 0 < passes < 0.01 else f"{passes:,.2f}"


def counted(number: int, noun: str) -> str:
    """A number and its noun."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
