"""One source of a mix."""

from __future__ import annotations

from typing import Any, Literal, NoReturn, SupportsFloat

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.blocks import Blocks, flag_or_blocks
from unisample.plans.plan import Plan

# The arguments that only a stream can use, with their defaults.
FOR_STREAMS = {"resume": "exact", "check_order": True, "set_epoch": True}


class Source:
    """A dataset's part in a `Mix` or a `StreamMix`.

    Args:
        data: for a `Mix`, a size or anything with `__len__`; for a `StreamMix`, a stream.
        weight: any number of at least 0. Only the proportions between weights matter.
        plan: draws this source; one of its epochs is one pass.
        main: whether the epoch ends when this source is used up.
        name: for reports and errors.
        shuffle: whether each pass has a random order; or `Blocks`, for one that keeps few
            blocks of storage open. None follows the mix.
        resume: for a stream with a state of its own, "quick" resumes by that state unchecked, and
            loses what the state forgets. "exact" reads again as much as it has to.
        check_order: for a stream, whether its readings in different workers, ranks and runs are
            compared. A string is the name of the field that tells a stream's items apart, where
            other fields may differ between readings. Turn it off if no field does.
        set_epoch: for a stream with that method, whether the mix tells a copy of it each pass.
    """

    data: Any
    weight: Any
    plan: Plan | None
    main: bool
    name: str | None
    shuffle: bool | Blocks | None
    resume: Literal["exact", "quick"]
    check_order: bool | str
    set_epoch: bool

    def __init__(
        self,
        data: Any,
        weight: SupportsFloat | None = None,
        *,
        plan: Plan | None = None,
        main: bool = False,
        name: str | None = None,
        shuffle: bool | Blocks | None = None,
        resume: Literal["exact", "quick"] = "exact",
        check_order: bool | str = True,
        set_epoch: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise InvalidTypeError(f"name={checks.show(name)} is not a string. Pass one, or None.")
        if plan is not None and not isinstance(plan, Plan):
            raise InvalidTypeError(
                f"plan={checks.show(plan)} is not a plan. Pass one such as PK(...), or None."
            )
        if plan is not None and shuffle is not None:
            raise InvalidValueError(
                f"shuffle={shuffle} came with a plan, which has its own order. Leave shuffle out."
            )
        for link in plan._links if plan else ():
            link.is_in_mix = True
        vars(self).update(
            data=data,
            weight=None if weight is None else checks.weight("weight", weight),
            plan=plan,
            main=checks.flag("main", main),
            name=name,
            shuffle=None if shuffle is None else flag_or_blocks(shuffle),
            resume=checks.choice("resume", resume, ("exact", "quick")),
            check_order=_flag_or_field(check_order),
            set_epoch=checks.flag("set_epoch", set_epoch),
        )
        if self.main and weight == 0:
            raise InvalidValueError(
                "A source with weight=0 is never drawn, so it can't be main. "
                "Give it a positive weight, or pass main=False."
            )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise InvalidTypeError(f"A Source can't be changed. Make a new one with that {name}.")

    def __repr__(self) -> str:
        given = {n: v for n, v in vars(self).items() if n != "data" and v != FOR_STREAMS.get(n)}
        arguments = "".join(f", {name}={value!r}" for name, value in given.items())
        return f"Source({checks.show(self.data)}{arguments})"


def _flag_or_field(check_order: object) -> bool | str:
    if isinstance(check_order, (bool, np.bool_)):
        return bool(check_order)
    way_out = "Pass True, False, or the name of the field that tells the items apart."
    if not isinstance(check_order, str):
        raise InvalidTypeError(
            f"check_order={checks.show(check_order)} is neither a bool nor a string. {way_out}"
        )
    if not check_order:
        raise InvalidValueError(f"check_order='' names no field. {way_out}")
    return check_order
