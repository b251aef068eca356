"""Telling a foreign variable's role from its name."""

import re

from graphkit.weights.record import AVERAGE_SUFFIX, Role

_SLOT = re.compile(
    r".*/(Adam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl)(_[0-9]+)?|(.*/)?beta[12]_power(_[0-9]+)?"
)
_STATISTIC = re.compile(r"(.*/)?(moving_|renorm_|running_)\w+")


def guess_role(name: str) -> Role:
    if name.endswith(AVERAGE_SUFFIX):
        return "average"
    if name.rpartition("/")[2] == "global_step":
        return "step"
    if _SLOT.fullmatch(name):
        return "slot"
    return "statistic" if _STATISTIC.fullmatch(name) else "weight"
