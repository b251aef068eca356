"""The inputs on which an export is verified, and running a graph on them within a time limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
import yaml

from graphkit.data.batches import cast_exactly
from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.formats.files import read_bytes
from graphkit.tower.output import Tensors

#: Seconds for one run of the graph: with any input made up, and with all of them given.
TIME_LIMITS = (20, 600)
_SAMPLE_BATCH, _SAMPLE_SIZE = 2, 64  # for axes that may have any size
REMEDY = "Give real ones, as in --sample NAME=0.7, --sample NAME=FILE.npy or --sample FILE.npz."


@dataclass(frozen=True)
class Sample:
    """A value for each input of a graph. `made_up` names the inputs whose values are synthetic."""

    values: Arrays
    made_up: Sequence[str]
    #: Whether the stage defines the sample, as opposed to the user or noise.
    is_stages_own: bool = False

    @classmethod
    def of(cls, inputs: Tensors, given: Sequence[str], usual: Arrays | None = None) -> "Sample":
        """Make a sample for the placeholders `inputs` from the `--sample` arguments `given`.

        Inputs that those leave out are taken from `usual`, or are made up if that is None.
        """
        own = {name: value for text in given for name, value in _read(text, inputs).items()}
        rng, values = np.random.default_rng(0), {}
        rows = [len(value) for value in own.values() if value.ndim]
        for name, tensor in inputs.items():
            shape = tensor.shape.as_list() if tensor.shape.rank else []
            if name in own and not tensor.shape.is_compatible_with(own[name].shape):
                raise InputError(
                    f"--sample gives {name} the shape {list(own[name].shape)}, "
                    f"but it takes {tensor.shape}."
                )
            if name in own:
                values[name] = own[name]
            elif usual:
                values[name] = usual[name]
            else:
                shape = [rows[0], *shape[1:]] if rows and shape[:1] == [None] else shape
                values[name] = made_up_input(shape, tensor.dtype.name, rng)
        return cls(values, [name for name in inputs if name not in own and not usual], bool(usual))

    def run(
        self, session: tf.Session, outputs: Tensors, inputs: Tensors, values: Arrays | None = None
    ) -> Arrays:
        """Return `outputs`, computed with `inputs` fed from this sample, or from `values` if given.

        Raise InputError if the run fails or exceeds its limit in `TIME_LIMITS`. `inputs` and
        `values` are keyed by input name, and the result has the keys of `outputs`.
        """
        seconds = TIME_LIMITS[0] if self.made_up else TIME_LIMITS[1]
        feeds = {inputs[name]: value for name, value in (values or self.values).items()}
        try:
            return session.run(outputs, feeds, tf.RunOptions(timeout_in_ms=int(1000 * seconds)))
        except tf.errors.DeadlineExceededError:
            fault = f"does not finish within {seconds} s"
        except (tf.errors.OpError, ValueError) as error:
            fault = (
                f"fails at {node.name}" if (node := getattr(error, "node_def", None)) else "fails"
            )
        raise InputError(f"The graph {fault} {self.describe()}")

    def describe(self) -> str:
        """Return the end of an error message, "on the inputs ...", followed by a remedy."""
        shown = name_some(
            f"{name} {list(value.shape)}" if value.ndim else f"{name} = {value}"[:60]
            for name, value in self.values.items()
            if name in self.made_up or not self.made_up
        )
        kind = "made-up inputs" if self.made_up else "inputs"
        text = f"on the {kind} {shown}, so an export cannot be verified. {REMEDY}"
        if self.made_up:
            text += " A shape alone is given as in --inputs NAME=1x224x224x3."
        return text


def made_up_input(shape: Sequence[int | None], dtype: str, rng: np.random.Generator) -> np.ndarray:
    """Return a synthetic input. An unknown size becomes 2 on the first axis, and 64 on others.

    Float arrays and uint8 get uniform noise, in [0, 1) and 0 to 255. The rest get what inference
    mostly feeds: 1, False or an empty string.
    """
    sizes = [
        (_SAMPLE_SIZE if axis else _SAMPLE_BATCH) if size is None else size
        for axis, size in enumerate(shape)
    ]
    if dtype == "uint8":
        return rng.integers(0, 256, sizes, np.uint8)
    if dtype == "bool":
        return np.zeros(sizes, bool)
    if dtype == "string":
        return np.full(sizes, b"", object)
    if sizes and tf.as_dtype(dtype).is_floating:
        return rng.random(sizes).astype(dtype)
    return np.ones(sizes, dtype)


def _read(text: str, inputs: Tensors) -> Mapping[str, np.ndarray]:
    """Return the arrays, by input name, that one `--sample` argument gives.

    `text` is FILE.npz, NAME=FILE.npy, NAME=VALUE, or NAME=FILE for an input of type string.
    """
    name, equals, source = text.partition("=")
    try:
        if not equals or Path(text).is_file():
            with np.load(text) as arrays:
                return {key: _cast(key, arrays[key], inputs) for key in arrays}
        if name in inputs and inputs[name].dtype == tf.string:
            return {
                name: np.array(read_bytes(Path(source)), object).reshape(
                    [1] * (inputs[name].shape.rank or 0)
                )
            }
        value = (
            np.load(source)
            if source.lower().endswith(".npy")
            else np.array(yaml.safe_load(source), float)
        )
    except (OSError, ValueError, TypeError, EOFError, yaml.YAMLError) as error:
        raise InputError(f"--sample {text} cannot be read ({error}). {REMEDY}") from None
    return {name: _cast(name, value, inputs)}


def _cast(name: str, value: np.ndarray, inputs: Tensors) -> np.ndarray:
    """Cast `value` to the dtype of the input `name`, or raise InputError if that does not exist."""
    if name not in inputs:
        raise InputError(
            f"--sample: the graph has no input '{name}'.{did_you_mean(name, inputs)} It has "
            f"{name_some(inputs, 8)}."
        )
    return cast_exactly(value, inputs[name].dtype.as_numpy_dtype, f"--sample {name}")
