"""Starting a run from other weights: what loads, what does not fit, and what is left over."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.errors import InputError, name_some
from graphkit.patterns import matching
from graphkit.stage import Arrays, Stage
from graphkit.weights.reader import open_weights

Shape = tuple[int, ...]


@dataclass(frozen=True)
class WarmStart:
    """How a source's variables line up with a model's."""

    source: str
    loaded: Mapping[str, np.ndarray]
    reshaped: Mapping[str, tuple[Shape, Shape]]  # stored shape, and the model's
    missing: list[str]
    excluded: list[str]
    unused: Mapping[str, Shape]
    renames: Mapping[str, str]  # a missing variable, and the unused one that it probably is

    def require_fit(self) -> None:
        """Refuse a source of which nothing loads, or whose shapes differ without a waiver."""
        if self.reshaped:
            shapes = [f"{n} is {list(a)}, not {list(b)}" for n, (a, b) in self.reshaped.items()]
            scopes = dict.fromkeys(_scope_pattern(name) for name in self.reshaped)
            waiver = f" To start those afresh, add --set 'init.exclude=[{', '.join(scopes)}]'."
            raise InputError(
                f"{self.source} does not fit the model: {name_some(shapes, 3)}. Use the preset "
                f"and size that it was trained with.{waiver if len(scopes) <= 8 else ''}"
            )
        if not self.loaded:
            pair = next(iter(self.renames.items()), None)
            hint = f" It has {pair[1]} for {pair[0]}; export-ckpt can --rename." if pair else ""
            raise InputError(
                f"{self.source} has none of this model's variables, only "
                f"{name_some(self.unused, 3)}. Check --stage and --init-from.{hint}"
            )

    def describe(self) -> str:
        fresh = [*self.missing, *self.excluded, *self.reshaped]
        parts = [f"{len(self.loaded)} variables from {self.source}"]
        if fresh:
            parts.append(f"{len(fresh)} start afresh ({_by_scope(fresh)})")
        if self.unused:
            parts.append(f"{len(self.unused)} unused ({_by_scope(list(self.unused))})")
        return "; ".join(parts)


def open_source(stage: Stage[Any], source: str) -> tuple[str, Arrays]:
    """What `--init-from` names: its full name, and its model variables in the stage's layout."""
    pretrained = stage.pretrained_weights(source)
    if pretrained is not None:
        return source, pretrained
    weights = open_weights(Path(source))
    return str(weights.path), stage.convert_weights(weights.model())


def plan_warm_start(
    stage: Stage[Any], shapes: Mapping[str, Shape], source: str, weights: Arrays
) -> WarmStart:
    """Line `weights` up with the `shapes` of the model's weights and statistics."""
    excluded = matching(shapes, stage.config.init.exclude, "init.exclude")
    skipped = set(excluded)
    wanted = [name for name in shapes if name not in skipped]
    found = {name: np.asarray(weights[name]) for name in wanted if name in weights}
    missing = [name for name in wanted if name not in found]
    unused = {name: np.shape(weights[name]) for name in weights if name not in shapes}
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
        renames=_likely_renames({name: shapes[name] for name in missing}, unused),
    )


def _likely_renames(missing: Mapping[str, Shape], unused: Mapping[str, Shape]) -> dict[str, str]:
    """Pair names of one shape by the scopes that they share, counted from the end."""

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


def _scope_pattern(name: str) -> str:
    return name.rpartition("/")[0] + "/*" if "/" in name else name


def _by_scope(names: list[str]) -> str:
    return name_some(Counter(name.partition("/")[0] for name in names), 4)
