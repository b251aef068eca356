"""Scoring and predicting a batch at a time, also with a model that takes only one batch size."""

import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphkit.data.batches import fit_batch, stack_examples
from graphkit.data.dataset import Arrays, Dataset, Field
from graphkit.errors import InputError, name_some
from graphkit.notices import warn
from graphkit.stage.base import Model, Signature

#: The input of a signature that draws random numbers.
NOISE_SEED = "noise_seed"
#: As a fraction of an output's largest value: far above rounding, far below a change of example.
_RELATIVE_TOLERANCE = 1e-2


class Batches:
    """A runner of `signature` over `data`, in batches of `size`.

    If `is_fixed`, the model accepts no other batch size, so a short last batch is padded.
    """

    def __init__(
        self,
        model: Model,
        signature: Signature,
        data: Dataset,
        fields: Mapping[str, Field],
        size: int,
        is_fixed: bool,
    ) -> None:
        self._model, self._signature, self._data = model, signature, data
        self._fields = {name: fields[name] for name in signature.inputs if name != NOISE_SEED}
        self._size, self._is_fixed = size, is_fixed

    def scalars(self, indices: Sequence[int]) -> Iterator[tuple[list[int], dict[str, float]]]:
        """Yield (example indices, each scalar's mean over them) for each batch of `indices`.

        `indices` are positions in the data. The means are keyed by the signature's result names.
        """
        for chunk, padding in self._chunks(indices):
            means = {name: float(value) for name, value in self._run(chunk + padding).items()}
            if padding:  # a batch of padding alone gives the padding's share, to remove it
                for name, value in self._run(padding[:1] * self._size).items():
                    means[name] += (means[name] - float(value)) * len(padding) / len(chunk)
            yield chunk, means

    def outputs(self) -> Iterator[Arrays]:
        """Yield the outputs of each batch of the data by name, without any padding.

        An example may have several consecutive rows in an output, such as one for each time step.
        So each array is [examples * rows per example, ...], under the signature's name for that
        result.
        """
        for chunk, padding in self._chunks(range(len(self._data))):
            rows = self._rows(chunk + padding)
            if (
                chunk[0] == 0
                and len(chunk + padding) > 1
                and NOISE_SEED not in self._signature.inputs
            ):
                self._require_example_order(chunk + padding, rows)
                self._warn_of_batch_dependence(chunk + padding, rows)
            yield {n: r[: len(chunk)].reshape(-1, *r.shape[2:]) for n, r in rows.items()}

    def _chunks(self, indices: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
        """Yield (a batch's indices, the repeats of its last index that pad it to a fixed size)."""
        for start in range(0, len(indices), self._size):
            chunk = list(indices[start : start + self._size])
            missing = self._size - len(chunk) if self._is_fixed else 0
            yield chunk, [chunk[-1]] * missing

    def _run(self, indices: list[int]) -> Arrays:
        """Run the signature on the examples at `indices` as one batch, and return its results."""
        batch = load_batch(self._data, self._fields, indices)
        return self._model.run(self._signature, batch | {NOISE_SEED: np.asarray(indices[0])})

    def _rows(self, indices: list[int]) -> Arrays:
        """Run one batch, and return each output in shape [examples, rows per example, ...].

        `indices` are the positions in the data of the batch's examples.
        """
        count, rows = len(indices), {}
        for name, result in self._run(indices).items():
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
        for name, turned in self._rows([*indices[1:], indices[0]]).items():
            expected = np.roll(rows[name], -1, 0)
            if _differs(turned, expected):
                shape = (expected.shape[0] * expected.shape[1], *expected.shape[2:])
                raise self._not_by_example(name, shape, len(indices))

    def _warn_of_batch_dependence(self, indices: list[int], rows: Arrays) -> None:
        """Warn if the first example's outputs in `rows` depend on the rest of its batch.

        `rows` holds the outputs by name, each [examples, rows per example, ...], for the examples
        at `indices` in the data.
        """
        alone = self._rows(indices[:1] * len(indices))
        if names := [name for name in rows if _differs(alone[name][0], rows[name][0])]:
            warn(
                f"An example's {name_some(names)} depends on the others in its batch, as with "
                "batch norm in training mode. Check that the model is in inference mode."
            )

    @staticmethod
    def _not_by_example(name: str, shape: tuple[int, ...], count: int) -> InputError:
        """Return the error for an output whose first axis is not the batch of `count` examples."""
        return InputError(
            f"For {count} examples the output '{name}' has shape {list(shape)}, and its first axis "
            "does not follow the examples. Make that the first axis, leave the output out, or set "
            "model.batch_size to the batch that the model was written for."
        )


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
    """Write `batches`, joined along their first axis, to the `.npz` file `path`.

    Only one batch is held in memory at a time. Each batch maps an output's name, which becomes its
    name in the file, to an array [rows, ...]. Raise InputError if an output is text, or if its
    other axes change between batches.
    """
    with ExitStack() as stack:
        spools: dict[str, IO[bytes]] = {}
        firsts: dict[str, np.ndarray] = {}
        counts: dict[str, int] = defaultdict(int)
        for batch in batches:
            for name, rows in batch.items():
                if name not in spools:
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    firsts[name] = rows[:0]
                if rows.shape[1:] != firsts[name].shape[1:] or rows.dtype.hasobject:
                    raise InputError(
                        f"The output '{name}' is text, or its shape changes from batch to batch, "
                        "so it cannot be one array of numbers. Pad it to one shape, or leave it "
                        "out."
                    )
                spools[name].write(rows.tobytes())
                counts[name] += len(rows)
        with zipfile.ZipFile(path, "w") as archive:
            for name, spool in spools.items():
                header = npy.header_data_from_array_1_0(firsts[name])
                header["shape"] = (counts[name], *firsts[name].shape[1:])
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)
