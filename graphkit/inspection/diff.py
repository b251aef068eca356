"""How one set of weights differs from another, by variable and by scope."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.formats.files import natural_key
from graphkit.graphdef.tensors import Shape
from graphkit.inspection.report import Diff, Movement, ScopeChange
from graphkit.inspection.scopes import scope_path
from graphkit.inspection.values import is_real
from graphkit.weights.base import pieces


class _Distance(NamedTuple):
    largest: float
    squared_change: float
    squared_norm: float  # of the old values


def diff_weights(
    shapes: Mapping[str, Shape | None],
    values: Arrays | None,
    other_shapes: Mapping[str, Shape],
    other_values: Arrays,
    other: str,
    depth: int,
) -> Diff:
    """Return how the other set of weights differs from the first, by variable and by scope.

    `shapes` and `values` describe the first set; if `values` is None, only names and shapes are
    compared. `other` is the other set's label. Totals group names by their first `depth` scopes.
    `other_shapes` and `other_values` describe the other set. All four mappings are keyed by
    variable name.
    """
    states = {name: "added" for name in other_shapes if name not in shapes}
    distances = {}
    for name, shape in shapes.items():
        if name not in other_shapes:
            states[name] = "removed"
        elif shape != other_shapes[name]:
            states[name] = "reshaped"
        elif values is None:
            states[name] = "unchanged"
        else:
            distances[name] = _distance(values[name], other_values[name])
            states[name] = "unchanged" if distances[name].largest == 0 else "moved"

    by_scope = defaultdict(list)
    for name in sorted(states, key=natural_key):
        by_scope["/".join(scope_path(name)[:depth]) or name].append(name)
    scopes = []
    for scope, names in by_scope.items():
        counts = Counter(states[name] for name in names)
        total = _movement(scope, [distances[name] for name in names if name in distances])
        scopes.append(
            ScopeChange(
                scope,
                counts["added"],
                counts["removed"],
                counts["reshaped"],
                counts["moved"],
                counts["unchanged"],
                total.largest,
                total.relative,
            )
        )

    def names_that_are(state: str) -> list[str]:
        return [name for name in states if states[name] == state]

    return Diff(
        other,
        names_that_are("added"),
        names_that_are("removed"),
        {name: (shapes[name], other_shapes[name]) for name in names_that_are("reshaped")},
        [_movement(name, [distances[name]]) for name in names_that_are("moved")],
        scopes,
    )


def _distance(old: np.ndarray, new: np.ndarray) -> _Distance:
    """Return the largest change, the squared norm of the change, and the squared norm of `old`.

    An element that is NaN in both arrays has not changed; one that is NaN in one has changed by
    NaN.
    """
    if not (is_real(old) and is_real(new)):
        return _Distance(0.0 if np.array_equal(old, new) else math.nan, 0.0, 0.0)
    largest, change, length = 0.0, 0.0, 0.0
    for old_piece, new_piece in zip(pieces(old), pieces(new), strict=True):
        a, b = old_piece.astype(np.float64), new_piece.astype(np.float64)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gaps = np.abs(a[differs] - b[differs])
        largest = float(gaps.max(initial=largest))
        change += float(np.square(gaps).sum())
        length += float(np.square(a[np.isfinite(a)]).sum())
    return _Distance(largest, change, length)


def _movement(name: str, distances: list[_Distance]) -> Movement:
    """Combine the `distances` of one or more variables. With none, both figures are None.

    `name` is the variable's or the scope's. The figures are the largest change of any element, and
    |change| / |old| in the L2 norm, which is None if the old values are all 0.
    """
    if not distances:
        return Movement(name, None, None)
    largest, changes, lengths = np.array(distances).T
    relative = math.sqrt(changes.sum() / lengths.sum()) if lengths.sum() else None
    return Movement(name, float(largest.max()), relative)
