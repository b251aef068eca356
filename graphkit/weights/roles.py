"""Guessing from its name what a variable in another program's checkpoint is for."""

import re
from collections.abc import Collection

from graphkit.weights.record import AVERAGE_SUFFIX, Role

_STEP = re.compile(r"(.*/)?global_step|optimizer_weights/(.*/)?iter(ations)?|save_counter/.*")
_SLOT = re.compile(
    r".*/(Adam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl)(_[0-9]+)?|(.*/)?beta[12]_power(_[0-9]+)?"
    r"|optimizer(_weights)?/.*|.*/\.OPTIMIZER_SLOT/.*"
)
_STATISTIC = re.compile(
    r"(.*/)?(moving_|renorm_|running_)\w+(/biased|/local_step|/\.ATTRIBUTES/VARIABLE_VALUE)?"
)


def guess_role(name: str, names: Collection[str]) -> Role:
    """Guess the role of the variable `name`, given the `names` of all variables in its file.

    The result is "weight", "statistic", "slot", "average" or "step".
    """
    if name.endswith(AVERAGE_SUFFIX):
        # Early batch normalisation kept its statistics as averages of tensors, not of variables.
        return "average" if name.removesuffix(AVERAGE_SUFFIX) in names else "statistic"
    if _STEP.fullmatch(name):
        return "step"
    if _SLOT.fullmatch(name):
        return "slot"
    return "statistic" if _STATISTIC.fullmatch(name) else "weight"
