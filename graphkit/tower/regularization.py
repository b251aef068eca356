"""TensorFlow 1's regularisation losses, as one more term of a tower's loss."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.tower.output import TowerOutput
from graphkit.tower.rewiring import ancestors
from graphkit.tower.variables import Requests

TERM = "regularization"


def with_regularization(
    output: TowerOutput, requests: Requests, collected: Sequence[tf.Tensor]
) -> TowerOutput:
    """Return `output` with one more loss term: the penalties that its losses do not yet include.

    `collected` is what the tower added to `REGULARIZATION_LOSSES`. A variable's penalty gets there
    only in the tower that makes the variable, so those are taken from the `requests` instead.
    """
    if not (requests.regularizers or collected):
        return output
    used = ancestors(*map(tf.convert_to_tensor, output.losses.values()))
    counted = regularised_variables(op.name for op in used)
    with tf.name_scope(TERM):
        penalties = [
            regularizer(variable)
            for name, (variable, regularizer) in requests.regularizers.items()
            if name not in counted
        ]
        penalties += [t for t in collected if "/Regularizer/" not in t.name and t.op not in used]
        sums = [tf.reduce_sum(tf.cast(p, tf.float32)) for p in penalties if p is not None]
        if not sums:
            return output
        total = tf.add_n(sums)

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in output.losses or name in output.metrics else name

    # "loss" is reserved for the total, so a term of that name is renamed now that there are two.
    terms = {unused("data_loss") if n == "loss" else n: t for n, t in output.losses.items()}
    return replace(output, losses={**terms, unused(TERM): total})


def regularised_variables(ops: Iterable[str]) -> set[str]:
    """Return the names of the variables whose regularisers include any of the ops named in `ops`.

    `get_variable` builds its penalty anew for each use, so only the names show that it is the same.
    """
    return {name.partition("/Regularizer/")[0] for name in ops if "/Regularizer/" in name}
