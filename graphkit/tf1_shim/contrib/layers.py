"""`tf.contrib.layers`, from tf-slim, and the encoders of ids that it lacks."""

import importlib
from typing import Any

import tensorflow.compat.v1 as tf
from tf_slim.layers import sparse_ops
from tf_slim.ops.variables import model_variable

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

_FILES = ("initializers", "normalization", "optimizers", "regularizers", "summaries", "utils")


def embed_sequence(
    ids: Any,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> tf.Tensor:
    """Map ids [B, T] to [B, T, embed_dim] by the variable `embeddings`. `reuse` needs no sizes."""
    has_size = bool(vocab_size and embed_dim)
    if not has_size and not reuse:
        raise ValueError(
            f"A new embedding needs vocab_size and embed_dim, but got {vocab_size} and {embed_dim}."
        )
    with tf.variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        shape = [vocab_size, embed_dim] if has_size else None
        table = model_variable("embeddings", shape, tf.float32, initializer, regularizer, trainable)
        return (embedding_lookup_unique if unique else tf.nn.embedding_lookup)(table, ids)


def bow_encoder(
    ids: Any,
    vocab_size: int,
    embed_dim: int,
    sparse_lookup: bool = True,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> tf.Tensor:
    """Map ids [B, T] to their mean embedding [B, embed_dim]. `sparse_lookup` skips zeros."""
    with tf.variable_scope(scope, "bow_encoder", [ids], reuse=reuse):
        shape = [vocab_size, embed_dim]
        table = model_variable("embeddings", shape, tf.float32, initializer, regularizer, trainable)
        if not sparse_lookup:
            return tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1)
        if not isinstance(ids, tf.SparseTensor):
            ids = sparse_ops.dense_to_sparse_tensor(ids)
        return safe_embedding_lookup_sparse([table], ids, default_id=0)


def embedding_lookup_unique(
    params: Any, ids: Any, partition_strategy: str = "mod", name: str | None = None
) -> tf.Tensor:
    """Like `tf.nn.embedding_lookup`, but it reads a repeated id only once."""
    with tf.name_scope(name, "EmbeddingLookupUnique"):
        distinct, places = tf.unique(tf.reshape(ids, [-1]))
        rows = tf.nn.embedding_lookup(params, distinct, partition_strategy)
        return tf.gather(rows, tf.reshape(places, tf.shape(ids)))


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: tf.SparseTensor,
    sparse_weights: tf.SparseTensor | None = None,
    combiner: str | None = None,
    *rest: Any,
    **named: Any,
) -> tf.Tensor:
    return tf.nn.safe_embedding_lookup_sparse(
        embedding_weights, sparse_ids, sparse_weights, combiner or "mean", *rest, **named
    )


def stand_in() -> Overlay:
    # The attribute `tf_slim.layers` is a module inside this package.
    layers = importlib.import_module("tf_slim.layers")
    files = {
        file: importlib.import_module(f"tf_slim.layers.{file}") for file in (*_FILES, "layers")
    }
    own = (embed_sequence, bow_encoder, embedding_lookup_unique, safe_embedding_lookup_sparse)
    names: dict[str, Any] = {function.__name__: function for function in own}
    inner = package(
        "layers.python.layers", layers, inner=["encoders", "embedding_ops"], **names, **files
    )
    return package("layers", layers, python=package("layers.python", layers=inner), **names)
