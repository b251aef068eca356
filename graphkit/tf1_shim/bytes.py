"""`convert_image_dtype` for pictures that are stored as bytes, but that arrive as floats."""

from typing import Any

import tensorflow.compat.v1 as tf

#: The collection of inputs that hold values from 0 to 255 because the data has bytes.
BYTES = "graphkit_bytes"
#: The ops that runs of `model.conventions` 1 looked through.
_RESHAPES = ("Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "StridedSlice")
_MOVES = frozenset(
    [
        *_RESHAPES,
        *("Slice", "Split", "SplitV", "ConcatV2", "Pack", "Unpack", "Tile", "BroadcastTo"),
        *("Reverse", "ReverseV2", "Roll", "Pad", "PadV2", "MirrorPad", "GatherV2", "GatherNd"),
        *("ResizeNearestNeighbor", "SpaceToDepth", "DepthToSpace", "ExtractImagePatches"),
        *("Switch", "Merge", "Enter", "Exit", "NextIteration", "Select", "SelectV2"),
        *("StopGradient", "EnsureShape", "PlaceholderWithDefault"),
    ]
)


def keeps_values(op_type: str, name: str) -> bool:
    """Return whether the op `name` only moves or picks the values of its inputs.

    A random flip of a batch does too, although it multiplies them by zeros and ones.
    """
    return op_type in _MOVES or op_type.startswith("TensorArray") or "random_flip_" in name


def convert_image_dtype(
    conventions: int, image: Any, dtype: tf.DType, *rest: Any, **options: Any
) -> tf.Tensor:
    """Call `tf.image.convert_image_dtype`, treating values that were stored as uint8 as uint8.

    That function scales by dtype, and graphkit may feed such an input as floats from 0 to 255.
    """
    image, inputs = tf.convert_to_tensor(image), {known.op for known in tf.get_collection(BYTES)}
    pending, seen = [image.op], set[tf.Operation]()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            if conventions == 1:
                pending += [op.inputs[0].op] if op.type in _RESHAPES else []
            elif keeps_values(op.type, op.name):
                pending += [tensor.op for tensor in op.inputs if tensor.dtype.is_floating]
    if seen & inputs and image.dtype.is_floating and tf.as_dtype(dtype).is_floating:
        return tf.cast(image, dtype) * (1 / 255)  # as for uint8, but a deep picture is not rounded
    given = tf.cast(image, tf.uint8) if seen & inputs else image
    return tf.image.convert_image_dtype(given, dtype, *rest, **options)
