"""Batching by bucket with queues, as `tf.contrib.training` did it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import tensorflow.compat.v1 as tf

_CLOSED = (tf.errors.OutOfRangeError, tf.errors.CancelledError)


def bucket(
    tensors: Any,
    which_bucket: Any,
    batch_size: Any,
    num_buckets: int,
    num_threads: int = 1,
    capacity: int = 32,
    bucket_capacities: Sequence[int] | None = None,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    keep_input: Any = True,
    shared_name: str | None = None,
    name: str | None = None,
) -> tuple[tf.Tensor, Any]:
    """Return a bucket's number, and a batch of examples that all fell in that bucket.

    `tensors` is one example, as a list or a dict, and `which_bucket` its bucket. `batch_size` is
    one size, or a list with one for each bucket. The queue runners must be started.
    """
    per_bucket = isinstance(batch_size, list | tuple)
    sizes = batch_size if per_bucket else [batch_size] * num_buckets
    capacities = bucket_capacities or [capacity] * num_buckets
    if len(sizes) != num_buckets or len(capacities) != num_buckets:
        raise ValueError(
            f"There are {num_buckets} buckets, but {len(sizes)} batch sizes and {len(capacities)} "
            "capacities. Give one of each per bucket."
        )
    with tf.name_scope(name, "bucket"):
        example = [_dense(each) for each in _listed(tensors)]
        types = [each.dtype.base_dtype for each in example]
        shapes = [tf.TensorShape(shape) for shape in shapes or [each.shape for each in example]]
        kind = tf.PaddingFIFOQueue if dynamic_pad else tf.FIFOQueue
        buckets = [
            kind(room, types, shapes, shared_name=shared_name and f"{shared_name}_{number}")
            for number, room in enumerate(capacities)
        ]
        varies = per_bucket or allow_smaller_final_batch
        rows = tf.TensorShape([None if varies else tf.get_static_value(batch_size)])
        batches = tf.PaddingFIFOQueue(
            capacity,
            [tf.int32, *types],
            [[], *(rows.concatenate(shape) for shape in shapes)],
            shared_name=shared_name,
        )
        chosen = tf.QueueBase.from_list(tf.cast(which_bucket, tf.int32), buckets)
        sort = tf.cond(tf.convert_to_tensor(keep_input), lambda: chosen.enqueue(example), tf.no_op)
        _fill(buckets, [sort] * num_threads)
        moves = []
        for number, (queue, size) in enumerate(zip(buckets, sizes, strict=True)):
            take = queue.dequeue_up_to if allow_smaller_final_batch else queue.dequeue_many
            moves.append(batches.enqueue([number, *tf.nest.flatten(take(size))]))
        _fill([batches], moves)
        which, *batch = batches.dequeue()
    return which, _packed_like(tensors, batch)


def bucket_by_sequence_length(
    input_length: Any,
    tensors: Any,
    batch_size: Any,
    bucket_boundaries: Sequence[int],
    num_threads: int = 1,
    capacity: int = 32,
    bucket_capacities: Sequence[int] | None = None,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    keep_input: Any = True,
    shared_name: str | None = None,
    name: str | None = None,
) -> tuple[tf.Tensor, Any]:
    """Return the lengths [B] and a batch of examples of similar length.

    A length that equals a boundary belongs to the bucket above it.
    """
    if not bucket_boundaries or any(low >= high for low, high in pairwise(bucket_boundaries)):
        raise ValueError(f"bucket_boundaries must be rising lengths, but got {bucket_boundaries}.")
    with tf.name_scope(name, "bucket_by_sequence_length"):
        length = tf.convert_to_tensor(input_length, tf.int32)
        _, (lengths, *batch) = bucket(
            [length, *_listed(tensors)],
            tf.count_nonzero(length >= list(bucket_boundaries)),
            batch_size,
            len(bucket_boundaries) + 1,
            num_threads,
            capacity,
            bucket_capacities,
            shapes and [[], *shapes],
            dynamic_pad,
            allow_smaller_final_batch,
            keep_input,
            shared_name,
        )
    return lengths, _packed_like(tensors, batch, unwrap=False)


def _fill(queues: Sequence[tf.QueueBase], enqueues: list[Any]) -> None:
    """Add a runner with a thread for each of `enqueues`. It closes all `queues` when those end."""
    close, cancel = (tf.group([queue.close(now) for queue in queues]) for now in (False, True))
    tf.train.add_queue_runner(tf.train.QueueRunner(queues[0], enqueues, close, cancel, _CLOSED))


def _dense(tensor: Any) -> tf.Tensor:
    if isinstance(tensor, tf.SparseTensor):
        raise NotImplementedError(
            "Buckets of queues take no SparseTensor. Use tf.sparse.to_dense and dynamic_pad=True."
        )
    return tf.convert_to_tensor(tensor)


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, dict):
        return [tensors[key] for key in sorted(tensors, key=str)]
    return list(tensors)


def _packed_like(tensors: Any, batch: list[tf.Tensor], unwrap: bool = True) -> Any:
    """Return `batch` as a dict if `tensors` is one. `unwrap` takes a lone tensor from its list."""
    if isinstance(tensors, dict):
        return dict(zip(sorted(tensors, key=str), batch, strict=True))
    return batch[0] if unwrap and len(batch) == 1 else batch
