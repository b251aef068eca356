"""`fit`, `evaluate` and `predict` for standalone Keras in a whole program, in all their forms."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from itertools import repeat
from typing import Any

import numpy as np
from tf_keras.api._v1 import keras
from tf_keras.src.engine import training_utils_v1, training_v1

from graphkit.tf1_shim.old_keras import epochs as running, feeding
from graphkit.tf1_shim.old_keras.arguments import renamed
from graphkit.tf1_shim.old_keras.epochs import Batches
from graphkit.tf1_shim.old_keras.feeding import Batch
from graphkit.tf1_shim.old_keras.patching import overriding

_BATCH_SIZE = 32
_KERAS_1_NAMES = {
    "nb_epoch": "epochs",
    "samples_per_epoch": "steps_per_epoch",
    "nb_val_samples": "validation_steps",
    "val_samples": "steps",
    "nb_worker": "workers",
    "pickle_safe": "use_multiprocessing",
    "max_q_size": "max_queue_size",
}


@contextmanager
def loops() -> Iterator[None]:
    """Within the block, standalone models train, evaluate and predict as in Keras 2.2."""
    whole = (fit, evaluate, predict, fit_generator, evaluate_generator, predict_generator)
    methods = {method.__name__: _with_keras_1_names(method) for method in whole}
    methods |= {m.__name__: m for m in (train_on_batch, test_on_batch, predict_on_batch)}
    with overriding(training_v1.Model, methods | {"_standardize_user_data": feeding.standardize}):
        yield


def _with_keras_1_names(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def lenient(model: Any, *arguments: Any, **named: Any) -> Any:
        if "samples_per_epoch" in named:
            generator = arguments[0] if arguments else named["generator"]
            named["samples_per_epoch"] //= getattr(generator, "batch_size", 1)
        return method(model, *arguments, **renamed(named, _KERAS_1_NAMES))

    return lenient


def train_on_batch(
    model: Any,
    x: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: Any = None,
    reset_metrics: bool = True,
) -> Any:
    batch = feeding.batch_of(model, x, y, sample_weight, class_weight)
    model._make_train_function()
    return _reported(model, model.train_function([*batch, True]), reset_metrics)


def test_on_batch(
    model: Any, x: Any, y: Any, sample_weight: Any = None, reset_metrics: bool = True
) -> Any:
    batch = feeding.batch_of(model, x, y, sample_weight)
    model._make_test_function()
    return _reported(model, model.test_function([*batch, False]), reset_metrics)


def predict_on_batch(model: Any, x: Any) -> Any:
    batch = feeding.inputs_of(model, x)
    model._make_predict_function()
    return running.single(model.predict_function([*batch, False]))


def _reported(model: Any, values: list[Any], reset_metrics: bool) -> Any:
    """Return one batch's `values`. Only Keras 2.3's kind of metric is reset after a batch."""
    for metric in model.stateful_metric_functions:
        if reset_metrics and isinstance(metric, keras.metrics.Metric):
            metric.reset_state()
    return running.single(values)


def _of_arrays(arrays: Batch, size: int | None, steps: int | None) -> Batches:
    """Return `arrays` in batches of `size`, or if `steps` is given, all of them that many times."""
    if steps is not None:
        return Batches(lambda: repeat(arrays, steps), steps=steps)
    count, size = feeding.sample_count(arrays), size or _BATCH_SIZE
    return Batches(lambda: feeding.slices(arrays, size), samples=count, size=size, arrays=arrays)


def _shuffled(batches: Batches, shuffle: bool | str) -> Batches:
    """Return the same arrays in a new order each epoch. With "batch", only whole batches move."""
    order = np.arange(batches.samples or 0)

    def draw() -> Iterable[Batch]:
        if shuffle == "batch":
            order[:] = training_utils_v1.batch_shuffle(order, batches.size)
        else:
            np.random.shuffle(order)
        return feeding.slices(batches.arrays, batches.size or _BATCH_SIZE, order)

    return batches._replace(draw=draw) if shuffle and batches.samples else batches


def _of_items(items: Iterator[Any], steps: int, convert: Callable[..., Batch]) -> Batches:
    """Return the next `steps` of `items` in each epoch. Each holds the arguments of `convert`."""

    def draw() -> Iterable[Batch]:
        for item in feeding.take(items, steps):
            if not isinstance(item, list | tuple) or len(item) not in (2, 3):
                raise ValueError(
                    f"The generator gave a {type(item).__name__}. It must give (x, y) or "
                    "(x, y, sample_weight)."
                )
            yield convert(*item)

    return Batches(draw, steps=steps)


def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int = 1,
    callbacks: Sequence[Any] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool | str = True,
    class_weight: Any = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_freq: int | Container[int] = 1,
    **queue: Any,
) -> Any:
    """Train on arrays, or as Keras 2.3 could on a generator, whose settings are `queue`."""
    if feeding.is_generator(x):
        common = (epochs, verbose, callbacks, validation_data, validation_steps, class_weight)
        queue.update(shuffle=shuffle, initial_epoch=initial_epoch, validation_freq=validation_freq)
        return fit_generator(model, x, steps_per_epoch, *common, **queue)
    _require_queue_settings(queue)
    arrays, held_out = feeding.batch_of(model, x, y, sample_weight, class_weight), None
    if validation_data:
        held_out = feeding.batch_of(model, *validation_data)
    elif validation_split and 0 < validation_split < 1:
        kept = int(feeding.sample_count(arrays) * (1 - validation_split))
        arrays, held_out = [a[:kept] for a in arrays], [a[kept:] for a in arrays]
    elif validation_steps:
        held_out = []
    training = _shuffled(_of_arrays(arrays, batch_size, steps_per_epoch), shuffle)
    validation = None if held_out is None else _of_arrays(held_out, batch_size, validation_steps)
    numbers = range(initial_epoch, epochs)
    return running.train(model, training, validation, numbers, callbacks, verbose, validation_freq)


def _require_queue_settings(named: Iterable[str]) -> None:
    if unknown := set(named) - {"max_queue_size", "workers", "use_multiprocessing"}:
        raise TypeError(f"Keras has no such arguments here: {sorted(unknown)}.")


def fit_generator(
    model: Any,
    generator: Any,
    steps_per_epoch: float | None = None,
    epochs: int = 1,
    verbose: int = 1,
    callbacks: Sequence[Any] | None = None,
    validation_data: Any = None,
    validation_steps: float | None = None,
    class_weight: Any = None,
    max_queue_size: int = 10,
    workers: int = 1,
    use_multiprocessing: bool = False,
    shuffle: bool = True,
    initial_epoch: int = 0,
    validation_freq: int | Container[int] = 1,
) -> Any:
    steps = feeding.steps_of(generator, steps_per_epoch, "steps_per_epoch")
    queue, convert = (
        (workers, use_multiprocessing, max_queue_size),
        partial(feeding.batch_of, model),
    )
    with ExitStack() as stack:
        validation = None
        if feeding.is_generator(validation_data):
            count = feeding.steps_of(validation_data, validation_steps or None, "validation_steps")
            items = stack.enter_context(feeding.drawn(validation_data, *queue))
            validation = _of_items(items, count, convert)
        elif validation_data:
            # Without a size of their own, these take that of the last training batch.
            validation = _of_arrays(convert(*validation_data), None, None)._replace(size=None)
        items = stack.enter_context(feeding.drawn(generator, *queue, shuffle))
        training = _of_items(items, steps, partial(convert, class_weight=class_weight))
        numbers = range(initial_epoch, epochs)
        return running.train(
            model, training, validation, numbers, callbacks, verbose, validation_freq
        )


def evaluate(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    verbose: int = 1,
    sample_weight: Any = None,
    steps: int | None = None,
    **queue: Any,
) -> Any:
    _require_queue_settings(queue)
    if feeding.is_generator(x):
        return evaluate_generator(model, x, steps, verbose=verbose, **queue)
    batches = _of_arrays(feeding.batch_of(model, x, y, sample_weight), batch_size, steps)
    return running.single(running.score(model, batches, verbose))


def evaluate_generator(
    model: Any,
    generator: Any,
    steps: float | None = None,
    max_queue_size: int = 10,
    workers: int = 1,
    use_multiprocessing: bool = False,
    verbose: int = 0,
) -> Any:
    count = feeding.steps_of(generator, steps, "steps")
    with feeding.drawn(generator, workers, use_multiprocessing, max_queue_size) as items:
        batches = _of_items(items, count, partial(feeding.batch_of, model))
        return running.single(running.score(model, batches, verbose))


def predict(
    model: Any,
    x: Any,
    batch_size: int | None = None,
    verbose: int = 0,
    steps: int | None = None,
    **queue: Any,
) -> Any:
    _require_queue_settings(queue)
    if feeding.is_generator(x):
        return predict_generator(model, x, steps, verbose=verbose, **queue)
    batches = _of_arrays(feeding.inputs_of(model, x), batch_size, steps)
    return running.single(running.outputs(model, batches, verbose))


def predict_generator(
    model: Any,
    generator: Any,
    steps: float | None = None,
    max_queue_size: int = 10,
    workers: int = 1,
    use_multiprocessing: bool = False,
    verbose: int = 0,
) -> Any:
    count = feeding.steps_of(generator, steps, "steps")
    with feeding.drawn(generator, workers, use_multiprocessing, max_queue_size) as items:
        inputs = (i[0] if isinstance(i, tuple) else i for i in feeding.take(items, count))
        batches = Batches(lambda: (feeding.inputs_of(model, x) for x in inputs), steps=count)
        return running.single(running.outputs(model, batches, verbose))
