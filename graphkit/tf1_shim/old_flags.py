"""What `tf.flags` allowed before it became absl's stricter flags, in TensorFlow 1.5."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from absl import flags

from graphkit.tf1_shim.overlay import added, replaced

#: Libraries have since taken these names, which programs use for flags of their own.
_TAKEN = ("log_dir", "delta_threshold")
_parse_default = flags.Flag._parse_from_default


def _any_default(flag: flags.Flag[Any], value: Any) -> Any:
    """Keep a default that is not of the flag's type, as in `DEFINE_integer("rate", 0.1, "")`."""
    try:
        return _parse_default(flag, value)
    except flags.IllegalFlagValueError:
        if isinstance(value, str):
            raise
        return value


def _parse_flags(values: flags.FlagValues, args: list[str] | None = None) -> list[str]:
    """Parse the known flags in `args` or on the command line, and return the other arguments."""
    return values([sys.argv[0], *(sys.argv[1:] if args is None else args)], known_only=True)[1:]


def _add_flag(values: flags.FlagValues, name: str, value: Any) -> Any:
    """Let `FLAGS.name = value` make a flag that was never defined."""
    flags.DEFINE_string(name, None, "Set by the program.", flag_values=values)
    values[name].value = value
    return value


@contextmanager
def lenient_flags() -> Iterator[None]:
    """Within the block, flags accept those older uses. Each of them is an error otherwise."""
    with ExitStack() as stack:
        stack.enter_context(replaced(flags.Flag, {"_parse_from_default": _any_default}))
        stack.enter_context(replaced(flags.FlagValues, {"_set_unknown_flag": _add_flag}))
        stack.enter_context(added(flags.FlagValues, {"_parse_flags": _parse_flags}))
        for name in (name for name in _TAKEN if name in flags.FLAGS):
            stack.enter_context(replaced(flags.FLAGS[name], {"allow_override": True}))
        yield
