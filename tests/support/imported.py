"""Small TensorFlow 1 models as users' files, and data for them."""

import textwrap
from pathlib import Path

import numpy as np

from graphkit import Settings
from graphkit.imported.data.sources import Sources
from graphkit.imported.running import load_batch
from support.cli import graphkit, sets, train

EXAMPLE = Path(__file__).parents[2] / "examples/tf1_model"
GAN = f"{EXAMPLE.with_name('gan')}/gan.py:model"
GAN_FLAGS = ["--data", f"{EXAMPLE.with_name('gan')}/discs.py:Discs", "--towers", 2]
GAN_FLAGS += sets(optimizer__turns="[critic*3, generator]")
SAVED = Path(__file__).parents[1] / "fixtures/tf1-saved"
SGD = sets(optimizer__name="sgd", optimizer__learning_rate=0.1)

_rng = np.random.default_rng(5)
X = _rng.normal(size=(8, 3)).astype(np.float32)
Y = _rng.normal(size=8).astype(np.float32)
W = np.float32([0.5, -1.0, 2.0])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def function(folder, body, arguments="x, y, is_training"):
    """`--stage` for a function with this body, whose first line is the file's line 5."""
    head = f"import numpy as np\nimport tensorflow as tf\n\ndef model({arguments}):\n"
    text = head + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"
    return f"{write(folder / 'model.py', text)}:model"


def arrays(path, **named):
    np.savez(path, **(named or {"x": X, "y": Y}))
    return path


def sources(*paths, overrides=()):
    settings = Settings(overrides=overrides, values={"data.paths": paths})
    return Sources(paths, (), settings.resolve("absent.py:model"))


def everything(path, *names, overrides=()):
    found = sources(path, overrides=overrides)
    fields = {name: found.fields[name] for name in names}
    data = found.for_evaluation().with_fields(fields)
    return load_batch(data, fields, range(len(data)))


def fit(stage, folder, *arguments, data=None, steps=1, status=0):
    """Steps of SGD on all of `data` (by default X and Y) at once, in `folder`/run."""
    data = data or arrays(folder / "data.npz")
    given = ["--data", data, "--val-data", data, "--steps", steps, "--log-every", 1, *SGD]
    size = [] if "--batch-size" in arguments else ["--batch-size", 8]
    return train(stage, folder / "run", *given, *size, *arguments, status=status)


def predicted(checkpoint, data, folder, *arguments):
    graphkit("predict", checkpoint, data, "--output", folder / "predicted", *arguments)
    with np.load(folder / "predicted/outputs.npz") as outputs:
        return dict(outputs)
