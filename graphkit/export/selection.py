"""Which variables an export of weights holds, under which names and in which precision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphkit.errors import InputError
from graphkit.patterns import matching
from graphkit.weights.base import Entry, Weights

_HALVED = ("float32", "float64", "bfloat16")


@dataclass(frozen=True)
class Selection:
    """The command line's `--include`, `--exclude`, `--rename`, `--float16`, `--keep-optimizer`."""

    include: Sequence[str] = ()  # shell-style patterns over full names, before renaming
    exclude: Sequence[str] = ()
    rename: Sequence[str] = ()  # "OLD=NEW", each one or more whole parts of a name
    float16: bool = False
    keep_optimizer: bool = False

    @property
    def is_everything(self) -> bool:
        """Whether none of the flags is set."""
        return not any(vars(self).values())


def select(weights: Weights, selection: Selection) -> Weights:
    """Return `weights` filtered and renamed as `selection` says, without reading any value."""
    names = list(weights)
    if selection.include:
        names = matching(weights, selection.include, "--include")
    excluded = set(matching(weights, selection.exclude, "--exclude"))
    names = [name for name in names if name not in excluded]
    if not names:
        raise InputError(f"No variable of {weights.path} is left to export.")
    sources: dict[str, str] = {}
    for old, new in zip(names, _renamed(names, selection.rename), strict=True):
        if new in sources or not new:
            other = f"both {sources[new]} and {old} the name {new}" if new else f"{old} no name"
            raise InputError(f"--rename gives {other}. Use a longer OLD or another NEW.")
        sources[new] = old
    entries = {new: weights.entries[old] for new, old in sources.items()}
    new_names = {old: new for new, old in sources.items()}
    return replace(
        weights,
        entries=entries,
        read=lambda name: weights.read(sources[name]),
        averages=weights.averages and weights.averages.renamed(new_names),
        averaged=[new_names[name] for name in weights.averaged if name in new_names],
    )


def without_averages(weights: Weights, selection: Selection) -> tuple[Weights, Selection]:
    """Apply those patterns of `--exclude` that match only averages; return the rest to be applied.

    That is how the user chooses among several averages of the same weights.
    """
    chosen = []
    for pattern in selection.exclude:
        matched = [weights.entries[name] for name in matching(weights, [pattern], "--exclude")]
        # The same object often averages the loss too, and that scalar has no weight.
        others = [entry for entry in matched if entry.role != "average"]
        if len(others) < len(matched) and not any(entry.shape for entry in others):
            chosen.append(pattern)
    if not chosen:
        return weights, selection
    rest = [pattern for pattern in selection.exclude if pattern not in chosen]
    return select(weights, Selection(exclude=chosen)), replace(selection, exclude=rest)


def to_float16(weights: Weights) -> Weights:
    """Return `weights` with floats cast to float16 when read. An overflow raises InputError then.

    Optimiser slots keep their type, because squared gradients would underflow.
    """

    def halved(entry: Entry) -> Entry:
        halve = entry.dtype in _HALVED and entry.role != "slot"
        return entry._replace(dtype="float16") if halve else entry

    entries = {name: halved(entry) for name, entry in weights.entries.items()}

    def read(name: str) -> np.ndarray:
        value = weights.read(name)
        if entries[name] == weights.entries[name]:
            return value
        with np.errstate(over="ignore"):
            half = value.astype(np.float16)
        if (overflows := np.isinf(half) & np.isfinite(value)).any():
            raise InputError(
                f"{name} holds {float(value[overflows][0]):.6g}, and float16 ends at 65504. "
                "Leave out --float16, or --exclude that variable."
            )
        return half

    return replace(weights, entries=entries, read=read)


def _renamed(names: Collection[str], rules: Sequence[str]) -> list[str]:
    """Return `names`, in order, after applying each "OLD=NEW" of `rules` in turn.

    A rule replaces the first occurrence of OLD in a name, and matches only whole parts between
    slashes.
    """
    current = list(names)
    for rule in rules:
        old, equals, new = rule.partition("=")
        if not equals:
            raise InputError(f"--rename {rule} is not OLD=NEW, such as resnet_v1_50=encoder.")
        before, after = _slashed(old), _slashed(new)
        if not any(before in f"/{name}/" for name in current):
            raise InputError(
                f"--rename {rule}: no variable has '{old}' in its name. OLD must be whole parts "
                f"between slashes, as in {current[0]}."
            )
        current = [f"/{name}/".replace(before, after, 1)[1:-1] for name in current]
    return current


def _slashed(scope: str) -> str:
    """Return `scope` with one slash at each end, or "/" if it is empty."""
    return f"/{scope.strip('/')}/" if scope.strip("/") else "/"
