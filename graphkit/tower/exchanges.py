"""Means over towers in the middle of a pass, for `--sync-batch-norm`.

A tower is built with an identity in the place of each mean. Once all towers exist, each identity
is given the real mean as its input. Towers then wait for each other as any ops wait for their
inputs, so there is no collective op that could hang.
"""

from collections import Counter
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.tower.rewiring import is_conditional

#: The variable scope, the direction, and how many such came before.
Key = tuple[str, str, int]


class Exchanges:
    """One tower's open ends. Equal keys in different towers belong together."""

    def __init__(self, towers: int) -> None:
        self.towers = towers
        #: Whether moments that `layers` did not build are among those pooled.
        self.has_other_means = False
        self.ends: dict[Key, tf.Operation] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        """Every tower's loss depends on this x, so its gradient is a mean over towers too."""
        scope = tf.get_variable_scope().name
        forward = self._key(scope, "forward")

        @tf.custom_gradient
        def exchanged(own: tf.Tensor) -> Any:
            def gradient(dy: tf.Tensor) -> tf.Tensor:
                return self._open(dy, self._key(scope, f"gradient {forward[2]}"))

            return self._open(own, forward), gradient

        return exchanged(x)

    def _key(self, scope: str, direction: str) -> Key:
        self._counts[scope, direction] += 1
        return scope, direction, self._counts[scope, direction]

    def _open(self, x: tf.Tensor, key: Key) -> tf.Tensor:
        end = tf.identity(x, "over_towers")
        if is_conditional(end.op):
            raise conditional_statistics(key[0] or end.op.name)
        self.ends[key] = end.op
        return end


def conditional_statistics(name: str) -> InputError:
    return InputError(
        f"{name} takes batch statistics inside a loop or a branch, where towers may not run in "
        "step. Move it out of there, or leave out --sync-batch-norm."
    )
