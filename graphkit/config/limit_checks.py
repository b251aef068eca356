"""Refusing settings that are past a limit."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from graphkit.config.limits import ENFORCED, MAX_BATCH, MAX_TOWER_VALUES, MAX_TOWERS
from graphkit.config.nested import leaves
from graphkit.config.options import Config
from graphkit.errors import InputError


def require_within_limits(config: Config, stored: Mapping[str, Any] | None = None) -> None:
    """Raise `InputError` if a setting is over its `at_most` limit.

    A value that equals the one in `stored`, a checkpoint's config, is accepted whatever its size.
    """
    values, accepted = leaves(config.model_dump(mode="json")), leaves(stored or {})
    try:
        type(config).model_validate(config.model_dump(), context=ENFORCED)
    except ValidationError as error:
        for problem in error.errors():
            place = ".".join(map(str, problem["loc"])) + "."
            key = next((key for key in values if place.startswith(f"{key}.")), None)
            if key and accepted.get(key) != values[key]:
                message = problem["msg"].removeprefix("Value error, ")
                raise InputError(f"{key} = {str(values[key])[:60]} {message}.") from None


def require_trainable(config: Config, stored: Mapping[str, Any] | None = None) -> None:
    """Raise `InputError` if a setting, the tower count or the batch's size is over its limit.

    `stored` is a checkpoint's config, as nested dictionaries. A setting that equals the one there
    is excused from its own `at_most` limit.
    """
    require_within_limits(config, stored)
    if (towers := config.devices.tower_count) > MAX_TOWERS:
        raise InputError(
            f"{towers:,} towers are over the limit of {MAX_TOWERS:,}. Use fewer --workers, or "
            "fewer towers on each."
        )
    if config.batch_size > MAX_BATCH:
        raise InputError(
            f"A batch of {config.batch_size:,} is over the limit of {MAX_BATCH:,}. Lower "
            "train.batch_per_tower, and use --accumulate."
        )
    require_tower_fits(config, config.example_values() or 0)


def require_tower_fits(config: Config, example_values: int) -> None:
    """Raise `InputError` if one tower's batch has too many values in one field.

    `example_values` is the number of elements in an example's largest field.
    """
    share = config.tower_batch_size
    if share * example_values > MAX_TOWER_VALUES:
        most = MAX_TOWER_VALUES // example_values
        remedy = "a smaller --size"
        if most:
            remedy = f"at most {most:,} per tower with --batch-size and --accumulate, or {remedy}"
        raise InputError(
            f"{share:,} examples of {example_values:,} values on one tower are over the limit "
            f"of {MAX_TOWER_VALUES:,} values. Give {remedy}."
        )
