"""What the engine tells a tower, and what a tower hands back besides its output."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.tower.exchanges import Exchanges
from graphkit.tower.recompute import recomputed
from graphkit.tower.variables import stored_name

_PHILOX = 1  # TensorFlow's number for the generator
_VALUES_PER_COUNT = 4


@dataclass
class Context:
    """One tower's view of the run. `Context()` suits inference on a CPU."""

    training: bool = False
    #: Updates done so far: an int64 scalar, read once before the update.
    step: tf.Tensor = field(default_factory=lambda: tf.constant(0, tf.int64))
    #: The number of examples in this tower, and its first one's position in the run's stream.
    batch_size: int = 1
    position: tf.Tensor | int = 0
    seed: int = 0
    #: True on a GPU, where workarounds for slow CPU kernels would only cost time.
    on_gpu: bool = False
    #: True for an export, which should keep to ops that ONNX and TFLite have.
    portable: bool = False
    #: True with `--recompute`.
    save_memory: bool = False
    #: True with `--xla`, which has its own kernels and needs no workarounds either.
    compiled: bool = False
    #: The type in which convolutions and dense layers multiply. Their results stay float32.
    compute_dtype: tf.DType = tf.float32
    #: The stored value of each state field (zeros if none), and [B] bools for which were found.
    state: Mapping[str, tf.Tensor] = field(default_factory=dict)
    state_found: tf.Tensor | None = None
    #: Filled by `update`: variable name to the variable and its next value.
    updates: dict[str, tuple[tf.Variable, tf.Tensor]] = field(default_factory=dict)
    #: True with `--deterministic`, under which a few of a GPU's kernels refuse to run.
    deterministic: bool = False
    #: In training, the name of the `Turn` whose loss is wanted. None in inference.
    turn: str | None = None
    #: Names given twice to `uniform` or `normal` without `reuse`, for the engine's warning.
    repeated_draws: list[str] = field(default_factory=list, init=False, repr=False)
    _exchanges: Exchanges | None = field(default=None, init=False, repr=False)
    _random_names: set[str] = field(default_factory=set, init=False, repr=False)
    _constants: dict[object, tf.Tensor] = field(default_factory=dict, init=False, repr=False)

    def _constant(self, value: float | tuple[float, ...]) -> tf.Tensor:
        """Return a float32 constant, built once per tower because each op slows start-up."""
        key = tf.get_default_graph(), value  # the body of a `cond` or a loop is a graph of its own
        if key not in self._constants:
            with tf.control_dependencies(None):
                self._constants[key] = tf.constant(value, tf.float32)
        return self._constants[key]

    def update(self, variable: tf.Variable, value: tf.Tensor) -> None:
        """Ask for a moving statistic to become `value` when the update is applied.

        Only the first tower's first request for a variable counts. A skipped step applies none.
        """
        self.updates.setdefault(stored_name(variable), (variable, value))

    def over_towers(self, x: tf.Tensor) -> tf.Tensor:
        """Return the differentiable mean of x over all towers with `--sync-batch-norm`, and else x.

        Use it for your own statistics of the batch, such as a count of valid pixels. Every tower
        must make the same calls, outside loops and branches.
        """
        return self._exchanges.mean(x) if self._exchanges else x

    def uniform(self, shape: Sequence[int], name: str) -> tf.Tensor:
        """Return float32 [B, *shape] uniform random numbers in [0, 1).

        They depend only on the seed, `name` within the variable scope, and each example's position
        in the run's stream of examples. B is this tower's `batch_size`.
        """
        return self._random(tf.raw_ops.StatelessRandomUniformV2, shape, name)

    def normal(self, shape: Sequence[int], name: str) -> tf.Tensor:
        """Return float32 [B, *shape] standard normal random numbers, seeded as in `uniform`."""
        return self._random(tf.raw_ops.StatelessRandomNormalV2, shape, name)

    def recompute(self, block: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        """Return `block(x)`. With `--recompute`, the backward pass runs it again to save memory.

        So `block` must ask for the same variable names on every call, and `x` must be the only
        tensor from outside that needs a gradient.
        """
        return recomputed(block, x) if self.training and self.save_memory else block(x)

    def _random(self, op: Callable[..., tf.Tensor], shape: Sequence[int], name: str) -> tf.Tensor:
        """Return [B, *shape] from the stateless random `op`, seeded as `uniform` describes.

        `op` is a raw op with the arguments of `StatelessRandomUniformV2`. The result is float32.
        """
        # Philox is counter-based, so starting at this tower's first example gives each example the
        # same numbers however the batch is divided among towers and micro-batches.
        size = math.prod(shape)
        counts = -(-size // _VALUES_PER_COUNT)
        scope = tf.get_variable_scope()
        scoped = f"{scope.name}/{name}"
        if scoped in self._random_names and not scope.reuse:
            shown = scoped.lstrip("/")
            if shown not in self.repeated_draws:
                self.repeated_draws.append(shown)
        self._random_names.add(scoped)
        key = np.array([self.seed << 32 | zlib.crc32(scoped.encode())], np.uint64)
        start = tf.cast(self.position, tf.int64) * tf.constant([counts, 0], tf.int64)
        # XLA's version of the op gives different numbers, so it is left uncompiled.
        with tf.xla.experimental.jit_scope(False) if self.compiled else nullcontext():
            values = op(
                shape=[self.batch_size, counts * _VALUES_PER_COUNT],
                key=key,
                counter=tf.bitcast(start, tf.uint64),
                alg=_PHILOX,
                dtype=tf.float32,
            )
        return tf.reshape(values[:, :size], [self.batch_size, *shape])
