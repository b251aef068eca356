"""Lower stage2's loss and gradients to StableHLO, for timing on a GPU that has only JAX.

    python -m benchmarks.lowered_step --size 480x640 --batch-size 2 --output lowered
    python benchmarks/jax_step.py lowered        # wherever JAX has a GPU

Without --output, a small size is lowered and timed on whatever JAX finds here. There is no
optimiser and no input pipeline in this step.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import graphkit
from graphkit.runtime import load_tensorflow
from graphkit.stage.settings import make_stage

_STEP = 20_000  # past the phase in which depth sends no gradient to motion


def lower(stage: graphkit.Stage, folder: Path) -> None:
    """Write `arguments.npz`, one module per precision, and the loss that TensorFlow computes."""
    import tensorflow.compat.v1 as tf

    from graphkit.data.batches import stack_examples
    from graphkit.tower.call import tower_scalars
    from graphkit.tower.variables import model_scope

    size, data = stage.config.batch_size, stage.training_data().train
    examples = [data.example(index, np.random.default_rng(index)) for index in range(size)]
    batch = stack_examples(stage.fields(), examples, data, range(size))

    def loss_of(inputs: dict[str, Any], **options: Any) -> Any:
        context = graphkit.Context(
            training=True,
            step=tf.constant(_STEP, tf.int64),
            batch_size=size,
            state={name: tf.zeros(f.batched(size)) for name, f in stage.state_fields().items()},
            state_found=tf.zeros([size], tf.bool),
            **options,
        )
        return tower_scalars(stage.tower(inputs, context))["loss"]

    with tf.Graph().as_default(), tf.Session() as session, model_scope(0):
        inputs = {name: tf.placeholder(array.dtype, array.shape) for name, array in batch.items()}
        loss = loss_of(inputs)
        session.run(tf.global_variables_initializer())
        weights = session.run({v.op.name: v for v in tf.global_variables()})
        trained = [variable.op.name for variable in tf.trainable_variables()]
        expected = float(session.run(loss, {inputs[name]: batch[name] for name in batch}))

    arguments = [*batch.values(), *weights.values()]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "arguments.npz", *arguments)
    (folder / "expected.json").write_text(json.dumps({"loss": expected}))
    for precision, dtype in (("float32", tf.float32), ("mixed", tf.bfloat16)):

        def step(dtype: Any, tensors: list[Any]) -> list[Any]:
            named = dict(zip([*batch, *weights], tensors, strict=True))
            with tf.variable_scope("", custom_getter=lambda getter, name, **_: named[name]):
                loss = loss_of(named, on_gpu=True, compiled=True, compute_dtype=dtype)
            return [loss, *tf.gradients(loss, [named[name] for name in trained])]

        compiled = tf.function(partial(step, dtype), jit_compile=True, autograph=False)
        text = compiled.experimental_get_compiler_ir([*map(tf.constant, arguments)])("stablehlo")
        (folder / f"{precision}.mlir.gz").write_bytes(gzip.compress(text.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", default="nyu")
    parser.add_argument("--size", default="64x96", help="HEIGHTxWIDTH")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--output", type=Path, help="Only lower, into this folder.")
    given = parser.parse_args()
    height, width = map(int, given.size.split("x"))
    # Without noise, since a lowered module draws other random numbers than TensorFlow does.
    values = {"train.batch_size": given.batch_size, "recipe.pose_noise": [0] * 6}
    config = graphkit.Settings(given.preset, size=(height, width), values=values).resolve("stage2")
    load_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        lower(make_stage(config), given.output or Path(scratch))
        if not given.output:
            print(f"\nstage2 `{given.preset}`, {given.size}, batch {given.batch_size}", flush=True)
            runner = Path(__file__).with_name("jax_step.py")
            subprocess.run([sys.executable, "-P", runner, scratch], check=True)


if __name__ == "__main__":
    main()
