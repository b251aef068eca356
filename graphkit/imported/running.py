"""Scoring and predicting a batch at a time, also with a model that takes only one batch size."""

import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphkit.data.batches import fit_batch, non_finite, stack_examples
from graphkit.data.dataset import Arrays, Dataset, Field
from graphkit.errors import InputError, RunError, name_some
from graphkit.notices import warn
from graphkit.stage.base import Model, Signature

#: The input of a signature that draws random numbers.
NOISE_SEED = "noise_seed"
#: As a fraction of an output's largest value: far above rounding, far below a change of example.
_RELATIVE_TOLERANCE = 1e-2


class Batches:
    """A runner of `signature` over `data`, in batches of `size`.

    If `is_fixed`, the model accepts no other batch size, so a short last batch is padded. Unless
    it `takes_nan`, an example that is not finite is an error, since the model may hide that.
    """

    def __init__(
        self,
        model: Model,
        signature: Signature,
        data: Dataset,
        fields: Mapping[str, Field],
        size: int,
        is_fixed: bool,
        takes_nan: bool = False,
    ) -> None:
        self._model, self._signature, self._data = model, signature, data
        self._fields = {name: fields[name] for name in signature.inputs if name != NOISE_SEED}
        self._size, self._is_fixed, self._takes_nan = size, is_fixed, takes_nan

    def scalars(self, indices: Sequence[int]) -> Iterator[tuple[list[int], dict[str, float]]]:
        """Yield (example indices, each scalar's mean over them) for each batch of `indices`.

        `indices` are positions in the data. The means are keyed by the signature's result names.
        """
        for chunk, padding in self._chunks(indices):
            batch = self._load(chunk + padding)
            means = {name: float(value) for name, value in self._run(batch, chunk[0]).items()}
            if padding:  # a batch of padding alone gives the padding's share, to remove it
                for name, value in self._run(_repeated(batch, -1), padding[0]).items():
                    means[name] += (means[name] - float(value)) * len(padding) / len(chunk)
            yield chunk, means

    def sums(self, indices: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each result summed over the batches of `indices`, positions in the data.

        Each must itself be a sum over its batch's examples, so that padding can be taken out.
        """
        totals: dict[str, np.ndarray] = {}
        for chunk, padding in self._chunks(indices):
            batch = self._load(chunk + padding)
            extra = self._run(_repeated(batch, -1), padding[0]) if padding else {}
            for name, value in self._run(batch, chunk[0]).items():
                own = value.astype(np.float64) - extra.get(name, 0) * len(padding) / self._size
                totals[name] = np.asarray(totals.get(name, 0) + own)
        return totals

    def results(self, indices: Sequence[int]) -> Iterator[Arrays]:
        """Yield the results for each batch of `indices`, positions in the data, by name.

        Each must have one row for each example. The padding's rows are left out.
        """
        for chunk, padding in self._chunks(indices):
            results = self._run(self._load(chunk + padding), chunk[0])
            yield {name: np.atleast_1d(value)[: len(chunk)] for name, value in results.items()}

    def outputs(self) -> Iterator[Arrays]:
        """Yield the outputs of each batch of the data by name, without any padding.

        An example may have several consecutive rows in an output, such as one for each time step.
        So each array is [examples, rows per example, ...], under the signature's name for that
        result.
        """
        for chunk, padding in self._chunks(range(len(self._data))):
            batch = self._load(chunk + padding)
            rows = self._rows(batch, chunk + padding)
            if (
                chunk[0] == 0
                and len(chunk + padding) > 1
                and NOISE_SEED not in self._signature.inputs
            ):
                self._require_example_order(chunk + padding, rows)
                self._warn_of_batch_dependence(batch, chunk + padding, rows)
                self._warn_of_padding(chunk + padding, rows)
            yield {n: r[: len(chunk)] for n, r in rows.items()}

    def _chunks(self, indices: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
        """Yield (a batch's indices, the repeats of its last index that pad it to a fixed size)."""
        for start in range(0, len(indices), self._size):
            chunk = list(indices[start : start + self._size])
            missing = self._size - len(chunk) if self._is_fixed else 0
            yield chunk, [chunk[-1]] * missing

    def _load(self, indices: list[int]) -> Arrays:
        """Return the examples at `indices` in the data as one batch, by field name."""
        batch = load_batch(self._data, self._fields, indices)
        for name in () if self._takes_nan else non_finite(batch):
            row = np.argwhere(~np.isfinite(batch[name]))[0, 0]
            raise InputError(
                f"{self._data.name(indices[row])}: '{name}' holds NaN or infinity, so the model's "
                "result would mean nothing. Fill in the value, or remove the example."
            )
        return batch

    def _run(self, batch: Arrays, seed: int) -> Arrays:
        """Run the signature on `batch`, with `seed` for any random ops, and return its results."""
        return self._model.run(self._signature, {**batch, NOISE_SEED: np.asarray(seed)})

    def _rows(self, batch: Arrays, indices: list[int]) -> Arrays:
        """Run `batch`, and return each output in shape [examples, rows per example, ...].

        `indices` are the positions in the data of the batch's examples.
        """
        count, rows = len(indices), {}
        for name, result in self._run(batch, indices[0]).items():
            value = np.atleast_1d(result)
            if len(value) % count:
                raise self._not_by_example(name, value.shape, count)
            rows[name] = value.reshape(count, len(value) // count, *value.shape[1:])
        return rows

    def _require_example_order(self, indices: list[int], rows: Arrays) -> None:
        """Raise InputError unless rotating the batch `indices` rotates its outputs `rows` too.

        `indices` are the examples' positions in the data. `rows` holds their outputs by name, each
        [examples, rows per example, ...].
        """
        rotated = [*indices[1:], indices[0]]
        for name, turned in self._rows(self._load(rotated), rotated).items():
            expected = np.roll(rows[name], -1, 0)
            if _differs(turned, expected):
                shape = (expected.shape[0] * expected.shape[1], *expected.shape[2:])
                raise self._not_by_example(name, shape, len(indices))

    def _warn_of_batch_dependence(self, batch: Arrays, indices: list[int], rows: Arrays) -> None:
        """Warn if the first example's outputs in `rows` depend on the rest of its `batch`.

        `rows` holds the outputs by name, each [examples, rows per example, ...], for the examples
        at `indices` in the data.
        """
        alone = self._rows(_repeated(batch, 0), indices)
        if names := [name for name in rows if _differs(alone[name][0], rows[name][0])]:
            warn(
                f"An example's {name_some(names)} depends on the others in its batch, as with "
                "batch norm in training mode. Check that the model is in inference mode."
            )

    def _warn_of_padding(self, indices: list[int], rows: Arrays) -> None:
        """Warn if the outputs of the batch's smallest example change when it is not padded.

        `rows` holds the outputs by name, each [examples, rows per example, ...], for the examples
        at `indices` in the data.
        """
        if not (varying := [name for name, field in self._fields.items() if field.varies]):
            return
        singles = [self._load([index]) for index in indices]
        sizes = [[single[name].size for name in varying] for single in singles]
        # An empty example is no fair test, since many ops fail on an axis of size 0.
        if not (usable := [row for row, own in enumerate(sizes) if all(own)]):
            return
        row = min(usable, key=lambda row: sum(sizes[row]))
        same = [indices[row]] * len(indices)
        try:
            bare = self._rows(self._load(same), same)
        except (InputError, RunError):  # it may be shorter than a convolution's window
            return
        comparable = [name for name in rows if bare[name].shape == rows[name].shape]
        if names := [name for name in comparable if _differs(bare[name][0], rows[name][row])]:
            warn(
                f"An example's {name_some(names)} depends on how far its batch is padded, and so "
                f"on the batch size. Mask the padding in the model, as with {varying[0]}_length."
            )

    @staticmethod
    def _not_by_example(name: str, shape: tuple[int, ...], count: int) -> InputError:
        """Return the error for an output whose first axis is not the batch of `count` examples."""
        return InputError(
            f"For {count} examples the output '{name}' has shape {list(shape)}, and its first axis "
            "does not follow the examples. Make that the first axis, leave the output out, or set "
            "model.batch_size to the batch that the model was written for."
        )


def _repeated(batch: Arrays, row: int) -> Arrays:
    """Return `batch` with every example replaced by the one at `row`, which keeps its padding."""
    return {name: values[[row] * len(values)] for name, values in batch.items()}


def _differs(found: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two float arrays differ in shape, or in value by more than rounding.

    The result is always False for integers, since rounding can flip an argmax.
    """
    if expected.dtype.kind != "f":
        return False
    limit = _RELATIVE_TOLERANCE * np.abs(expected).max(initial=0) + 1e-5
    return found.shape != expected.shape or bool((np.abs(found - expected) > limit).any())


def load_batch(
    data: Dataset, fields: Mapping[str, Field], indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Return the `fields` of the examples at `indices`, each stacked as [len(indices), ...].

    Each example's random generator is seeded with its index, so the result is repeatable.
    """
    if (whole := data.whole_batch(indices)) is not None:
        return fit_batch(fields, whole, data, indices)
    examples = [data.example(index, np.random.default_rng(index)) for index in indices]
    return stack_examples(fields, examples, data, indices)


def write_outputs(batches: Iterator[Arrays], path: Path) -> None:
    """Write `batches` to the `.npz` file `path`, holding only one of them in memory at a time.

    Each batch maps an output's name, which becomes its name in the file, to an array [examples,
    rows per example, ...]. The file has [all examples * rows per example, ...]. An axis whose size
    differs between batches is padded at its end to the longest, and strings become NumPy's bytes.
    """
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for batch in batches:
            for name, rows in batch.items():
                if name not in spools:
                    file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    spools[name] = _Spool(name, file)
                spools[name].add(rows)
        with zipfile.ZipFile(path, "w") as archive:
            for name, spool in spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    spool.write_npy(member)


class _Spool:
    """The batches of the output `name`, kept in `file` until their common shape is known."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self._batches: list[tuple[tuple[int, ...], np.dtype]] = []

    def add(self, rows: np.ndarray) -> None:
        """Keep one batch, of the shape [examples, rows per example, ...]."""
        if rows.dtype.hasobject:
            if any(text.endswith(b"\0") for text in rows.flat):
                raise InputError(
                    f"The output '{self._name}' has a string that ends in a zero byte, which an "
                    ".npz would drop. Encode it, as with tf.io.encode_base64, or leave it out."
                )
            rows = rows.astype(bytes)
        if self._batches and rows.ndim != len(self._batches[0][0]):
            raise InputError(
                f"The output '{self._name}' has more axes in some batches than in others. Give "
                "tf.squeeze its axis, or leave the output out."
            )
        self._file.write(rows.tobytes())
        self._batches.append((rows.shape, rows.dtype))

    def write_npy(self, target: IO[bytes]) -> None:
        """Write all batches to `target` as one `.npy` array, each padded to the largest sizes."""
        shapes, dtypes = zip(*self._batches, strict=True)
        counts, *others = zip(*shapes, strict=True)
        each, dtype = [max(sizes) for sizes in others], max(dtypes, key=lambda d: d.itemsize)
        header = npy.header_data_from_array_1_0(np.empty(0, dtype))
        npy.write_array_header_1_0(target, header | {"shape": (sum(counts) * each[0], *each[1:])})
        self._file.seek(0)
        for shape, own in self._batches:
            content = self._file.read(math.prod(shape) * own.itemsize)
            padded = np.zeros((shape[0], *each), dtype)
            padded[tuple(map(slice, shape))] = np.frombuffer(content, own).reshape(shape)
            target.write(padded.tobytes())
