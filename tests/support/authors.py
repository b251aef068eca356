"""Training a function as its author's script would: in one Session, without graphkit's engine."""

import textwrap
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.importer import Importer
from graphkit.trusted import trust
from support.cli import stored, train
from support.imported import arrays, write

_rng = np.random.default_rng(3)
#: Eight examples. `ids` has repeats, and never holds 4 or 5.
BATCH = {
    "x": _rng.normal(size=(8, 3)).astype(np.float32),
    "ids": _rng.integers(0, 4, (8, 2)).astype(np.int32),
    "y": _rng.normal(size=8).astype(np.float32),
}
_HEAD = """\
import numpy as np
import tensorflow as tf

def model(x, ids, y):
    start = np.random.RandomState(0)
    def weight(name, *shape, **options):
        value = start.normal(size=shape).astype("f")
        return tf.get_variable(name, initializer=value, **{**OPTIONS, **options})
    w, table, b = weight("net/w", 3, 4), weight("net/table", 6, 4), weight("head/b", 4)
    hidden = tf.tanh(x @ w + tf.reduce_sum(tf.nn.embedding_lookup(table, ids), 1))
    guess = tf.reduce_sum(hidden * b, 1)
    errors = tf.square(guess - y)
    loss = tf.reduce_mean(errors)
    step = tf.train.get_or_create_global_step()
"""


def script(folder, body, resource=False):
    """`--stage` for a small net that goes on with `body`, which names its loop's ops `run`."""
    lines = "".join(f"    {line}\n" for line in textwrap.dedent(body).strip("\n").splitlines())
    end = '    model.run = run\n    return {"guess": guess}\n'
    text = f"{_HEAD}{lines}{end}\nOPTIONS = dict(use_resource={resource})\n"
    return f"{write(folder / 'model.py', text)}:model"


def as_its_author(stage, steps, save=None, batch=BATCH):
    """Every variable after `steps` rounds of the function's `run` on `batch`.

    `save` is (a step, a prefix), to write a checkpoint with its graph after that step.
    """
    file = Path(stage.rpartition(":")[0])
    trust(stage, remember=False)
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        fed = {n: tf.placeholder(a.dtype, [None, *a.shape[1:]], n) for n, a in batch.items()}
        function = Importer(file, "model", file.parent).load().model
        tf.identity(function(**fed)["guess"], "predictions")
        saver = tf.train.Saver()
        session.run(tf.global_variables_initializer())
        for done in range(steps + 1):
            if save and save[0] == done:
                saver.save(session, str(save[1]))
            for op in function.run if done < steps else ():
                session.run(op, {fed[name]: array for name, array in batch.items()})
        return session.run({variable.op.name: variable for variable in tf.global_variables()})


def by_graphkit(stage, folder, steps, *arguments, status=0, batch=BATCH):
    """The result of `train` on all of `batch` in each step, in `folder`/run."""
    data = arrays(folder / "data.npz", **batch)
    size = [] if "--batch-size" in arguments else ["--batch-size", 8]
    given = ["--data", data, "--val-data", data, "--steps", steps, "--log-every", 1, *size]
    return train(stage, folder / "run", *given, *arguments, status=status)


def assert_same_variables(run_dir, expected):
    """The run's checkpoint has the author's variables, under their names, apart from the step."""
    found = {n: v for n, v in stored(run_dir).items() if not n.startswith("graphkit/")}
    assert found.keys() == expected.keys()
    for name in found.keys() - {"global_step"}:
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-4, atol=2e-6, err_msg=name)
