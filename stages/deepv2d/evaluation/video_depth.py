"""Errors of a video's depth maps, which have holes and may lack a scale."""

import numpy as np

from graphkit.stages.deepv2d.data.clips import fill_holes
from graphkit.stages.deepv2d.evaluation.metrics import DepthScore

WHERE_GIVEN = "abs_rel_scaled_where_given"


class VideoDepthScore:
    """Running depth errors under one protocol: the model's, or else a constant depth's."""

    def __init__(self, protocol: str, is_baseline: bool = False) -> None:
        self._is_baseline = is_baseline
        self._all, self._in_metres, self._given = (DepthScore(protocol) for _ in range(3))

    def add(self, truth: np.ndarray, depth: np.ndarray, in_metres: bool) -> dict[str, float | None]:
        """Score one map, and return its errors by name. Maps are [H, W], and 0 where unknown.

        `truth` is in metres. Unless `depth` is too, only errors that ignore the scale are scored.
        """
        filled = fill_holes(depth) if depth.any() and not self._is_baseline else None
        own = self._all.add(truth, filled)
        if in_metres:
            self._in_metres.add(truth, filled)
        given = self._given.add(truth, filled, where=depth > 0)
        scores = {name: own[name] if in_metres or _ignores_scale(name) else None for name in own}
        return {**scores, WHERE_GIVEN: given.get("abs_rel_scaled")} if own else {}

    def result(self) -> dict[str, float | None]:
        """Return the errors of `DepthScore` and `WHERE_GIVEN`. They are None if unscored."""
        scaled = {name: error for name, error in self._all.result().items() if _ignores_scale(name)}
        given = self._given.result()["abs_rel_scaled"]
        return {WHERE_GIVEN: given, **self._in_metres.result(), **scaled}


def _ignores_scale(name: str) -> bool:
    return name.endswith("_scaled") or name == "scale_invariant"
