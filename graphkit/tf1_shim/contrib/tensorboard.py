"""`tf.contrib.tensorboard`: the file that tells TensorBoard's projector which embeddings to show.

Writing it does not need TensorBoard.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

#: Each message's fields, in the order of their numbers. A list marks a repeated field.
_MESSAGES: dict[str, dict[str, Any]] = {
    "SpriteMetadata": {"image_path": str, "single_image_dim": [int]},
    "EmbeddingInfo": {
        "tensor_name": str,
        "metadata_path": str,
        "bookmarks_path": str,
        "tensor_shape": [int],
        "sprite": "SpriteMetadata",
        "tensor_path": str,
    },
    "ProjectorConfig": {
        "model_checkpoint_path": str,
        "embeddings": ["EmbeddingInfo"],
        "model_checkpoint_dir": str,
    },
}


def visualize_embeddings(summary_writer: Any, config: Any) -> None:
    """Write a `ProjectorConfig` into the folder of a `tf.summary.FileWriter`."""
    path = tf.io.gfile.join(summary_writer.get_logdir(), "projector_config.pbtxt")
    with tf.gfile.GFile(path, "w") as file:
        file.write(str(config))


def _message_classes() -> dict[str, type]:
    """Return the classes of the protocol buffers in `_MESSAGES`, by name."""
    file = descriptor_pb2.FileDescriptorProto(name="projector.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), start=1):
            field = message.field.add(name=key, number=number)
            repeats = isinstance(kind, list)
            field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            element = kind[0] if repeats else kind
            if element in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, element
            else:
                field.type = field.TYPE_STRING if element is str else field.TYPE_UINT32
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in _MESSAGES
    }


def stand_in() -> Overlay:
    return package(
        "tensorboard",
        **_message_classes(),
        visualize_embeddings=visualize_embeddings,
        inner=["plugins.projector.projector_config_pb2"],
    )
