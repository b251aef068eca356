"""Upper limits on the settings common to all stages, past which a run only exhausts resources.

Each lies well above what anyone trains with. They are separate from a key's type, and apply only in
`require_within_limits`, because a run's stored config must load whatever it holds.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt, PositiveInt, ValidationInfo

MAX_STEP = 2**63 - 1  # the step is an int64
MAX_BATCH = 2**20
MAX_TOWERS = 1024
MAX_THREADS = 1024
MAX_ITERATIONS = 100
MAX_PIXELS = 8192**2  # of `--size`
MAX_TOWER_VALUES = 2**30  # in one tower's share of one field

#: The validation context that switches the limits on.
ENFORCED = {"limits": True}


def at_most(limit: int) -> AfterValidator:
    """Return a validator for `Annotated` that limits a number's magnitude or a tuple's length.

    Only `require_within_limits` enforces it; ordinary validation does not.
    """

    def check(value: Any, info: ValidationInfo) -> Any:
        is_list = isinstance(value, tuple)
        if info.context == ENFORCED and (len(value) if is_list else abs(value)) > limit:
            unit = " values" if is_list else ""
            raise ValueError(f"is over the limit; give at most {limit:,}{unit}")
        return value

    return AfterValidator(check)


Steps = Annotated[PositiveInt, at_most(MAX_STEP)]
StepsOrZero = Annotated[NonNegativeInt, at_most(MAX_STEP)]
Batch = Annotated[PositiveInt, at_most(MAX_BATCH)]
MicroBatches = Annotated[PositiveInt, at_most(2**14)]
Towers = Annotated[PositiveInt, at_most(128)]  # on one machine
Threads = Annotated[PositiveInt, at_most(MAX_THREADS)]
Iterations = Annotated[PositiveInt, at_most(MAX_ITERATIONS)]
