"""Running a standalone Keras model over batches: averages, progress bars and callbacks."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_keras.api._v1 import keras
from tf_keras.src.utils import io_utils

from graphkit.tf1_shim.old_keras import feeding
from graphkit.tf1_shim.old_keras.callbacks import Logs
from graphkit.tf1_shim.old_keras.feeding import Batch


class Batches(NamedTuple):
    """The data of an epoch, which `draw` yields. Its length is in `steps` or else in `samples`."""

    draw: Callable[[], Iterable[Batch]]
    steps: int | None = None
    samples: int | None = None
    size: int | None = None  # of a batch, if they are cut from `arrays`
    arrays: Any = None


class _Progress:
    """The means of a model's loss and metrics over one pass, and the bar that shows them."""

    def __init__(self, model: Any, batches: Batches, verbose: int) -> None:
        self._stateful = vars(model).get("stateful_metric_names", [])
        self._by_steps, self._verbose = batches.steps is not None, verbose
        self._bar = keras.utils.Progbar(batches.steps or batches.samples, verbose=verbose)
        self._totals: dict[str, Any] = {}
        self._samples = self._done = 0

    def add(self, values: dict[str, Any], size: int) -> None:
        """Count a batch of `size` samples. A stateful metric's value covers all batches so far."""
        self._samples += size
        self._done += 1 if self._by_steps else size
        for name, value in values.items():
            total = self._totals.get(name, 0) + np.float64(value) * size
            self._totals[name] = value if name in self._stateful else total
        if self._verbose == 1 and self._done < self._bar.target:
            self.show(self.means(), is_last=False)

    def means(self) -> dict[str, Any]:
        return {
            name: total if name in self._stateful else total / self._samples
            for name, total in self._totals.items()
        }

    def show(self, values: dict[str, Any], is_last: bool = True) -> None:
        if self._verbose:
            self._bar.stateful_metrics.update(values)  # so that it does not average them again
            shown = [(name, float(np.mean(value))) for name, value in values.items()]
            self._bar.update(self._done, shown, finalize=is_last)


def single(values: list[Any]) -> Any:
    """Return the only one of `values`, or the list if there are several."""
    return values[0] if len(values) == 1 else values


def _sized(batches: Batches) -> Iterator[tuple[Batch, int]]:
    for batch in batches.draw():
        yield batch, feeding.size_of(batch)


def outputs(model: Any, batches: Batches, verbose: int) -> list[np.ndarray]:
    """Return each of the model's outputs for all `batches`."""
    progress, parts = _Progress(model, batches, verbose), []
    for batch, size in _sized(batches):
        model._make_predict_function()
        parts.append(model.predict_function([*batch, False]))
        progress.add({}, size)
    progress.show({})
    return [np.concatenate(list(map(np.atleast_1d, each))) for each in zip(*parts, strict=True)]


def score(model: Any, batches: Batches, verbose: int) -> list[Any]:
    """Return the means of the loss and metrics over `batches`, in the order of `metrics_names`."""
    model.reset_metrics()
    progress = _Progress(model, batches, verbose)
    for batch, size in _sized(batches):
        model._make_test_function()
        values = model.test_function([*batch, False])
        progress.add(dict(zip(model.metrics_names, values, strict=False)), size)
    progress.show({})
    return list(progress.means().values())


def train(
    model: Any,
    training: Batches,
    validation: Batches | None,
    epochs: range,
    callbacks: Sequence[Any] | None,
    verbose: int,
    validation_freq: int | Container[int],
) -> Any:
    """Train for the `epochs`, which count from 0, and return the `History`."""
    if model.outputs:
        model._make_train_function()
        model._make_test_function()
    history = vars(model)["history"] = keras.callbacks.History()
    history.history = Logs()
    every = [*(callbacks or []), history]
    # A model that only spreads another over GPUs names that one, so that callbacks save it.
    watched = getattr(model, "callback_model", None) or model
    names = [*model.metrics_names, *(f"val_{n}" for n in model.metrics_names if validation)]
    params = {"batch_size": training.size, "steps": training.steps, "samples": training.samples}
    settings = {"epochs": epochs.stop, "verbose": verbose, "do_validation": bool(validation)}
    for callback in every:
        callback.set_model(watched)
        callback.set_params({**params, **settings, "metrics": names})
        if validation and validation.arrays:
            phase = [0.0] if model.uses_learning_phase else []
            callback.validation_data = validation.arrays + phase
    watched.stop_training = False
    _notify(every, "on_train_begin", {})
    for epoch in epochs:
        if verbose:
            io_utils.print_msg(f"Epoch {epoch + 1}/{epochs.stop}")
        model.reset_metrics()
        _notify(every, "on_epoch_begin", epoch, {})
        progress = _Progress(model, training, verbose)
        last_size = _train_epoch(model, watched, training, progress, every)
        logs = Logs()
        if validation and not watched.stop_training and _is_due(epoch, validation_freq):
            scores = score(model, _in_batches_of(validation, last_size), 0)
            logs.update(zip((f"val_{n}" for n in model.metrics_names), scores, strict=False))
        progress.show(progress.means() | logs)
        logs.update(progress.means())
        _notify(every, "on_epoch_end", epoch, logs)
        if watched.stop_training:
            break
    _notify(every, "on_train_end", {})
    return history


def _train_epoch(
    model: Any, watched: Any, training: Batches, progress: _Progress, callbacks: Sequence[Any]
) -> int:
    """Take a step on each batch until `watched` is told to stop, and return the last one's size."""
    size = 0
    for index, (batch, size) in enumerate(_sized(training)):
        logs = Logs(batch=index, size=size)
        _notify(callbacks, "on_train_batch_begin", index, logs)
        model._make_train_function()
        values = dict(zip(model.metrics_names, model.train_function([*batch, True]), strict=False))
        progress.add(values, size)
        logs.update(values)
        _notify(callbacks, "on_train_batch_end", index, logs)
        if watched.stop_training:
            break
    return size


def _in_batches_of(batches: Batches, size: int) -> Batches:
    """Return `batches`, cut to `size` if they are arrays that have no batch size of their own."""
    if batches.size or not batches.arrays:
        return batches
    return batches._replace(draw=lambda: feeding.slices(batches.arrays, size))


def _is_due(epoch: int, validation_freq: int | Container[int]) -> bool:
    if isinstance(validation_freq, int):
        return (epoch + 1) % validation_freq == 0
    return epoch + 1 in validation_freq


def _notify(callbacks: Sequence[Any], event: str, *arguments: Any) -> None:
    for callback in callbacks:
        # A class that does not derive from `Callback` has only Keras 2.2's names for batches.
        method = getattr(callback, event, None) or getattr(callback, event.replace("_train", ""))
        method(*arguments)
