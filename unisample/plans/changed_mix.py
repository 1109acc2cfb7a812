# One Mix has an origin: use `starting_at(mix, origin)` and `mix.course`.  # SHIM
from typing import TYPE_CHECKING, Any  # SHIM

from unisample.plans.mix import Mix, starting_at  # SHIM
from unisample.plans.mixing.course import Moment  # SHIM

Origin = Moment  # SHIM


class _IsCopy(type):  # SHIM
    def __instancecheck__(cls, plan: Any) -> bool:  # SHIM
        return isinstance(plan, Mix) and plan.course._rest is not plan.course.spec  # SHIM

    def __call__(cls, mix: Mix, at: Moment, tolerance: float = 0) -> Any:  # SHIM
        return mix.course.starting_at(at, tolerance) if tolerance else starting_at(mix, at)  # SHIM


if TYPE_CHECKING:  # SHIM

    class ChangedMix(Mix):  # SHIM
        def __init__(self, mix: Mix, at: Moment, tolerance: float = 0) -> None: ...  # SHIM

else:  # SHIM
    ChangedMix = _IsCopy("ChangedMix", (), {})  # SHIM


def full_length(mix: Mix) -> int:  # SHIM
    return mix.course.full_length  # SHIM


def samples_a_position(mix: Mix) -> int:  # SHIM
    return mix.course.unit  # SHIM
