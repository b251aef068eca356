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

#: The variable scope, the direction (forward or gradient), and a count from 1 within those.
Key = tuple[str, str, int]


class Exchanges:
    """One tower's identity ops that are later rewired to means over all towers.

    `towers` is the number of towers. Ops with equal keys in different towers get the same mean.
    """

    def __init__(self, towers: int) -> None:
        self.towers = towers
        #: Whether moments that `layers` did not build are among those pooled.
        self.has_other_means = False
        self.identities: dict[Key, tf.Operation] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        """Return a tensor that becomes the mean of x over all towers once they are connected.

        Every tower's loss depends on this x, so its gradient is a mean over towers too.
        """
        scope = tf.get_variable_scope().name
        forward = self._key(scope, "forward")

        @tf.custom_gradient
        def exchanged(own: tf.Tensor) -> Any:
            def gradient(dy: tf.Tensor) -> tf.Tensor:
                return self._add_identity(dy, self._key(scope, f"gradient {forward[2]}"))

            return self._add_identity(own, forward), gradient

        return exchanged(x)

    def _key(self, scope: str, direction: str) -> Key:
        """Return the next unused key for this variable scope and direction.

        `direction` is "forward", or "gradient N" for the gradient of the scope's Nth forward mean.
        The key is (scope, direction, a count from 1).
        """
        self._counts[scope, direction] += 1
        return scope, direction, self._counts[scope, direction]

    def _add_identity(self, x: tf.Tensor, key: Key) -> tf.Tensor:
        """Return an identity of x, and record its op under `key` to be rewired later."""
        identity = tf.identity(x, "over_towers")
        if is_conditional(identity.op):
            raise conditional_statistics_error(key[0] or identity.op.name)
        self.identities[key] = identity.op
        return identity


def conditional_statistics_error(name: str) -> InputError:
    """Return the error for the layer or op `name` taking batch statistics in a loop or branch."""
    return InputError(
        f"{name} takes batch statistics inside a loop or a branch, which towers may not all "
        "run alike. Move it out of there, or leave out --sync-batch-norm."
    )
