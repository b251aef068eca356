"""Starting a run from other weights: what loads, what does not fit, and what is left over."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.patterns import matching
from graphkit.stage.base import Stage
from graphkit.stage.names import is_saved_graph, short_name
from graphkit.weights.partitions import PART, with_parts
from graphkit.weights.reader import open_weights

Shape = tuple[int, ...]
_LEAST_SHARE = 0.1  # of the model's values; a source that gives less is probably another model's
_EXCLUDE = " If that is meant, name them in init.exclude."


@dataclass(frozen=True)
class Source:
    """The weights that `--init-from` names: their full name, and arrays in the stage's layout."""

    name: str
    weights: Arrays
    #: Whether it is from the stage that this one starts from, which has only part of the model.
    is_earlier_stage: bool = False
    #: The config that it was trained with, if graphkit wrote it.
    stored: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class WarmStart:
    """The result of matching a source's variables to a model's, by name and shape."""

    source: str
    loaded: Mapping[str, np.ndarray]
    reshaped: Mapping[str, tuple[Shape, Shape]]  # stored shape, and the model's
    missing: Mapping[str, Shape]
    excluded: list[str]
    unused: Mapping[str, Shape]
    renames: Mapping[str, str]  # a missing variable, and the unused one that it probably is
    is_earlier_stage: bool
    #: Whether the model has trained weights of its own for those that are missing.
    has_own_weights: bool = False

    def require_fit(self) -> None:
        """Raise `InputError` if the source does not fit the variables that are not excluded.

        That is if one has another shape, if next to nothing loads, or if a layer is missed while
        one of the same shape goes unused.
        """
        if self.reshaped:
            shapes = [f"{n} is {list(a)}, not {list(b)}" for n, (a, b) in self.reshaped.items()]
            raise InputError(
                f"{self.source} does not fit the model: {name_some(shapes, 3)}. Use the preset "
                f"and size that it was trained with.{_waiver(self.reshaped)}"
            )
        if not self.loaded:
            raise InputError(
                f"{self.source} has none of this model's variables, only "
                f"{name_some(self.unused, 3)}. Check --stage and --init-from.{self._rename_hint()}"
            )
        if twins := self._twins():
            pairs = [f"{ours} ({theirs} is unused)" for ours, theirs in twins.items()]
            raise InputError(
                f"{self.source} lacks {name_some(pairs, 3)}. The shapes are the same, so the "
                f"layers may only be named or numbered otherwise.{self._rename_hint()}"
                f"{_waiver(twins) or _EXCLUDE}"
            )
        is_slight = self._share < _LEAST_SHARE or (
            all(value.ndim < 2 for value in self.loaded.values())
            and any(len(shape) > 1 for shape in self.missing.values())
        )
        if is_slight and not (self.is_earlier_stage or self.has_own_weights):
            raise InputError(
                f"{self._shortfall()} Check --init-from.{self._rename_hint()}"
                f"{_waiver(self.missing) or _EXCLUDE}"
            )

    def warnings(self) -> list[str]:
        """Return a warning if most of the model is not loaded, not counting `init.exclude`."""
        most_loads = self._share >= 0.5 and len(self.loaded) >= len(self.missing)
        is_expected = self.has_own_weights or (self.is_earlier_stage and not self.renames)
        if most_loads or not self.loaded or is_expected:
            return []
        return [f"{self._shortfall()}{self._rename_hint()}{_EXCLUDE}"]

    @property
    def _share(self) -> float:
        """The fraction of the values that load, among those of the loaded and the missing."""
        loaded = sum(value.size for value in self.loaded.values())
        return loaded / max(loaded + sum(map(math.prod, self.missing.values())), 1)

    def _shortfall(self) -> str:
        count = len(self.loaded) + len(self.missing)
        return (
            f"{self.source} gives only {self._share:.0%} of the model's values, in "
            f"{len(self.loaded)} of {count} variables. The rest start afresh "
            f"({_by_scope(list(self.missing))})."
        )

    def _twins(self) -> dict[str, str]:
        """Map each missing variable to an unused one that could be the same.

        That has its shape; and if it is a vector, of which a model has many, also its last name.
        What lies under a loaded variable's name is a slot or a running total, and no twin.
        """

        def kind(name: str, shape: Shape) -> tuple[Shape, str]:
            return shape, name.rpartition("/")[2] if len(shape) < 2 else ""

        spare = {
            kind(name, shape): name
            for name, shape in self.unused.items()
            if name.rpartition("/")[0] not in self.loaded
        }
        lacking = {n: s for n, s in self.missing.items() if n.rpartition("/")[0] not in self.loaded}
        found = {name: spare.get(kind(name, shape)) for name, shape in lacking.items()}
        return {name: self.renames.get(name, twin) for name, twin in found.items() if twin}

    def describe(self) -> str:
        """Return one line that counts the loaded, newly initialised and unused variables."""
        fresh = [*self.missing, *self.excluded, *self.reshaped]
        parts = [f"{len(self.loaded)} variables from {self.source}"]
        if fresh:
            parts.append(f"{len(fresh)} start afresh ({_by_scope(fresh)})")
        if self.unused:
            parts.append(f"{len(self.unused)} unused ({_by_scope(list(self.unused))})")
        return "; ".join(parts)

    def _rename_hint(self) -> str:
        """Return a sentence that suggests an `export-ckpt --rename` command, or "" if none fits."""
        rules = {ours: _rename_rule(theirs, ours) for ours, theirs in self.renames.items()}
        if not rules:
            return ""
        ((rule, _),) = Counter(rules.values()).most_common(1)
        ours = next(name for name in rules if rules[name] == rule)
        command = shlex.join(["graphkit", "export-ckpt", self.source, "--rename", rule])
        return (
            f" It has {self.renames[ours]} for {ours}, so try starting from the result of: "
            f"{command} --output renamed.h5."
        )


def open_source(stage: Stage[Any, Any], source: str) -> Source:
    """Open an `--init-from` value: pretrained weights that the stage knows, or a checkpoint.

    `source` is the name of such weights, or the path of a run folder, a checkpoint or a weight
    file.
    """
    pretrained = stage.pretrained_weights(source)
    if pretrained is not None:
        return Source(source, pretrained)
    weights = open_weights(Path(source))
    stored = weights.record.config if weights.record else None
    origin, earlier = stored and stored["stage"], stage.config.starts_from
    is_earlier = bool(origin and earlier and short_name(origin) == short_name(earlier))
    # Training can always go on from the weights as trained, so a choice of averages stops nothing.
    model = weights.model(ema=weights.averages is None or weights.averages.is_clear)
    return Source(str(weights.path), stage.convert_weights(model), is_earlier, stored)


def plan_warm_start(
    stage: Stage[Any, Any], shapes: Mapping[str, Shape], origin: Source
) -> WarmStart:
    """Match `origin`'s weights to the model's weights and statistics, given as `shapes` by name.

    Raises `InputError` if a value to be loaded is not finite.
    """
    source, weights = origin.name, with_parts(origin.weights, shapes)
    unfit, given = stage.unfit_weights(weights, origin.stored), stage.config.init.exclude
    excluded = matching(shapes, unfit if given is None else given, "init.exclude")
    skipped = set(excluded)
    wanted = [name for name in shapes if name not in skipped]
    found = {name: np.asarray(weights[name]) for name in wanted if name in weights}
    missing = {name: shapes[name] for name in wanted if name not in found}
    used = {*shapes, *(part[1] for name in found if (part := PART.fullmatch(name)))}
    unused = {name: np.shape(weights[name]) for name in weights if name not in used}
    loaded = {name: value for name, value in found.items() if value.shape == shapes[name]}
    if broken := [name for name, value in loaded.items() if not np.isfinite(value).all()]:
        raise InputError(f"{source} has NaN or infinity in {name_some(broken)}. Use an older one.")
    return WarmStart(
        source=source,
        loaded=loaded,
        reshaped={n: (value.shape, shapes[n]) for n, value in found.items() if n not in loaded},
        missing=missing,
        excluded=excluded,
        unused=unused,
        renames=_likely_renames(missing, unused),
        is_earlier_stage=origin.is_earlier_stage,
        has_own_weights=is_saved_graph(stage.config.stage),
    )


def _likely_renames(missing: Mapping[str, Shape], unused: Mapping[str, Shape]) -> dict[str, str]:
    """Map each missing variable to the unused one that is probably it under another name.

    Candidates have the same shape, and are ranked by the scopes that they share, counted from the
    end. A variable without a clear winner is left out.
    """

    def likeness(first: str, second: str) -> tuple[int, int]:
        a, b = first.split("/")[::-1], second.split("/")[::-1]
        tail = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(a))
        return tail, len(set(a) & set(b))

    by_shape: dict[Shape, list[str]] = {}
    for name, shape in unused.items():
        by_shape.setdefault(shape, []).append(name)
    renames = {}
    for name, shape in missing.items():
        ranked = sorted((likeness(name, other), other) for other in by_shape.get(shape, []))
        stands_out = len(ranked) == 1 or (len(ranked) > 1 and ranked[-1][0] > ranked[-2][0])
        if stands_out and any(ranked[-1][0]):
            renames[name] = ranked[-1][1]
    return renames


def _rename_rule(theirs: str, ours: str) -> str:
    """Return the `--rename` rule OLD=NEW that turns the name `theirs` into `ours`.

    The scopes that both end with are left out, but OLD is never empty.
    """
    old, new = theirs.split("/"), ours.split("/")
    while len(old) > 1 and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    return f"{'/'.join(old)}={'/'.join(new)}"


def _waiver(names: Iterable[str]) -> str:
    """Return a sentence with the `init.exclude` for the layers of `names`; "" if they are many."""
    scopes = dict.fromkeys(map(_scope_pattern, names))
    advice = f" To start those afresh, add --set 'init.exclude=[{', '.join(scopes)}]'."
    return advice if len(scopes) <= 8 else ""


def _scope_pattern(name: str) -> str:
    return name.rpartition("/")[0] + "/*" if "/" in name else name


def _by_scope(names: list[str]) -> str:
    """Return a short list of the top-level scopes of `names`, as text."""
    return name_some(Counter(name.partition("/")[0] for name in names), 4)
