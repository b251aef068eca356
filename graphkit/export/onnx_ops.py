"""The ops whose meaning changes on the way to ONNX, and what an export holds in their place.

Each function says what tf2onnx or ONNX Runtime would otherwise make of its op.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.export.splicing import Equivalent, with_equivalents
from graphkit.graphdef.nodes import GraphView, Node, Port

#: MatrixDiagV3's offset, rows, columns and padding for a square matrix with zeros elsewhere.
_PLAIN_DIAGONAL = [[0], [-1], [-1], [0]]
#: Ops that may stand between a probability and its logarithm.
_KEEPS_SMALL_NUMBERS = {
    *("Add", "AddV2", "Mul", "RealDiv", "Maximum", "Minimum", "ClipByValue", "Select", "SelectV2"),
    *("Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice", "GatherV2"),
    *("ConcatV2", "Pack", "Sum", "Mean", "Prod", "Max", "Min"),
}


def _one_hot(
    node: Node, indices: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor
) -> tf.Tensor:
    """A negative index counts from the end, where TensorFlow gives a row of `off`."""
    axis = node.attribute("axis").i
    classes = tf.cast(tf.range(depth), tf.int64)
    if axis != -1:
        later = tf.rank(indices) - axis
        classes = tf.reshape(classes, tf.concat([[depth], tf.ones([later], tf.int32)], 0))
    return tf.where_v2(tf.equal(tf.expand_dims(tf.cast(indices, tf.int64), axis), classes), on, off)


def _truncate_div(_: Node, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The quotient of floats is not rounded."""
    if x.dtype.is_integer:
        return tf.truncatediv(x, y)
    return tf.sign(x / y) * tf.floor(tf.abs(x / y))


def _truncate_mod(node: Node, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The remainder takes the divisor's sign, where TensorFlow's takes that of `x`."""
    return x - _truncate_div(node, x, y) * y


def _floor_div(_: Node, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
    """The quotient of integers is rounded towards zero."""
    if not x.dtype.is_integer or x.dtype.is_unsigned:
        return None
    quotient = tf.truncatediv(x, y)
    rest = x - quotient * y
    is_too_high = tf.not_equal(rest, 0) & tf.not_equal(rest < 0, y < 0)
    return quotient - tf.cast(is_too_high, x.dtype)


def _floor_mod(node: Node, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
    """The remainder of integers takes the sign of `x`, where TensorFlow's takes the divisor's."""
    quotient = _floor_div(node, x, y)
    return None if quotient is None else x - quotient * y


def _unsorted_segments(node: Node, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Negative ids are not dropped, and an empty segment's maximum or minimum is infinite."""
    spare = tf.where_v2(ids < 0, tf.cast(count, ids.dtype), ids)
    reduce = getattr(tf.raw_ops, node.op)
    result = reduce(data=data, segment_ids=spare, num_segments=count + 1)[:-1]
    if node.op == "UnsortedSegmentMax":
        return tf.maximum(result, data.dtype.min)
    return tf.minimum(result, data.dtype.max) if node.op == "UnsortedSegmentMin" else result


def _sorted_segments(node: Node, data: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    """A segment that the ids skip is NaN or infinite, where TensorFlow gives 0."""
    names = ["indices", "segment_ids"] if node.op.startswith("Sparse") else ["segment_ids"]
    result = getattr(tf.raw_ops, node.op)(data=data, **dict(zip(names, others, strict=True)))
    sizes = tf.segment_sum(tf.ones_like(others[-1], tf.float32), others[-1])
    return tf.where(sizes > 0, result, tf.zeros_like(result))


def _scatter(_: Node, indices: tf.Tensor, updates: tf.Tensor, shape: tf.Tensor) -> tf.Tensor | None:
    """ONNX keeps one of the updates at the same place, where TensorFlow adds them."""
    if updates.dtype in (tf.bool, tf.string):
        return None
    return tf.tensor_scatter_nd_add(tf.zeros(shape, updates.dtype), indices, updates)


def _pool(node: Node, x: tf.Tensor) -> tf.Tensor | None:
    """Subsampling by a window of one pixel fails at some sizes."""
    if set(node.attribute("ksize").list.i) != {1} or node.attribute("padding").s == b"EXPLICIT":
        return None
    return x[tuple(slice(None, None, stride) for stride in node.attribute("strides").list.i)]


def _crop_and_resize(
    node: Node, images: tf.Tensor, boxes: tf.Tensor, owners: tf.Tensor, size: tf.Tensor
) -> tf.Tensor:
    """A side of one pixel or of the crop's size ignores the box, and the nearest pixel is off."""
    sides = tf.shape(images)[1:3]
    pixels = tf.reshape(tf.cast(images, tf.float32), [-1, tf.shape(images)[3]])
    taps, is_inside = [], []
    for axis, spread in enumerate([np.s_[:, :, None], np.s_[:, None, :]]):
        last, count = tf.cast(sides[axis] - 1, tf.float32), tf.cast(size[axis], tf.float32)
        start, end = boxes[:, axis, None], boxes[:, axis + 2, None]
        step = (end - start) * last / tf.maximum(count - 1, 1)
        first = tf.where_v2(count > 1, start, (start + end) / 2) * last
        places = (first + tf.range(count) * step)[spread]  # [boxes, rows, 1] or [boxes, 1, columns]
        is_inside.append((places >= 0) & (places <= last))
        places = tf.clip_by_value(places, 0, last)
        if node.attribute("method").s == b"nearest":
            taps.append([(tf.floor(places + 0.5), tf.ones_like(places))])
        else:
            share = places - tf.floor(places)
            taps.append([(tf.floor(places), 1 - share), (tf.ceil(places), share)])
    rows_before = owners[:, None, None] * sides[0]
    terms = [
        tf.gather(pixels, (rows_before + tf.cast(y, tf.int32)) * sides[1] + tf.cast(x, tf.int32))
        * (y_share * x_share)[..., None]
        for (y, y_share), (x, x_share) in itertools.product(*taps)
    ]
    outside = node.attribute("extrapolation_value").f
    return tf.where_v2((is_inside[0] & is_inside[1])[..., None], sum(terms[1:], terms[0]), outside)


def _resize_nearest(node: Node, images: tf.Tensor, size: tf.Tensor) -> tf.Tensor | None:
    """The scale is rounded otherwise, so that at some sizes a neighbouring pixel is taken."""
    aligns, by_centres = (node.attribute(n).b for n in ("align_corners", "half_pixel_centers"))
    before, after = images.shape.with_rank(4)[1:3], tf.get_static_value(size)
    is_known = before.is_fully_defined() and after is not None
    if is_known and not aligns and set(after / before.as_list()) <= {1, 2, 4, 8}:
        return None  # such a scale is exact
    for axis in (1, 2):
        old, new = tf.shape(images)[axis], size[axis - 1]
        lengths = (old - 1, tf.maximum(new - 1, 1)) if aligns else (old, new)
        # In float32 the division could become a product with a rounded reciprocal.
        scale = tf.cast(
            tf.cast(lengths[0], tf.float64) / tf.cast(lengths[1], tf.float64), "float32"
        )
        places = (tf.cast(tf.range(new), tf.float32) + 0.5 * by_centres) * scale + 0.5 * aligns
        images = tf.gather(images, tf.minimum(tf.cast(places, tf.int32), old - 1), axis=axis)
    return images


def _diagonal_matrix(_: Node, values: tf.Tensor, *options: tf.Tensor) -> tf.Tensor | None:
    """A batch of one loses its first axis."""
    if options and [np.ravel(tf.get_static_value(n)).tolist() for n in options] != _PLAIN_DIAGONAL:
        return None
    places = tf.range(tf.shape(values)[-1])
    return tf.where_v2(
        tf.equal(places[:, None], places), values[..., None], tf.zeros([], values.dtype)
    )


def _resize_bilinear(node: Node, images: tf.Tensor, size: tf.Tensor) -> tf.Tensor | None:
    """Integer pictures stay integers, where TensorFlow gives float32."""
    if not images.dtype.is_integer:
        return None
    options = {name: node.attribute(name).b for name in ("align_corners", "half_pixel_centers")}
    return tf.raw_ops.ResizeBilinear(images=tf.cast(images, tf.float32), size=size, **options)


def _cross_entropy(_: Node, logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    """The loss is infinite where the label's probability underflows."""
    classes = tf.cast(tf.range(tf.shape(logits)[1]), labels.dtype)
    is_label = tf.equal(labels[:, None], classes)
    chosen = tf.where_v2(is_label, tf.nn.log_softmax(logits), tf.zeros([], logits.dtype))
    return [-tf.reduce_sum(chosen, 1), tf.nn.softmax(logits) - tf.cast(is_label, logits.dtype)]


def _stack(node: Node, handle: tf.Tensor, indices: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """Rows that a loop did not write are missing, as after the longest sequence of an RNN."""
    shape, dtype = node.attribute("element_shape").shape, node.attribute("dtype").type
    rows = tf.raw_ops.TensorArrayGatherV3(
        handle=handle,
        indices=indices,
        flow_in=flow,
        dtype=dtype,
        element_shape=tf.TensorShape(shape),
    )
    # The converter may take the number of rows for a constant, so the missing ones are not counted.
    count = tf.size(indices)
    zeros = tf.zeros(tf.concat([[count], tf.shape(rows)[1:]], 0), rows.dtype)
    return tf.gather(tf.concat([rows, zeros], 0), tf.range(count))


def _before_logarithms(view: GraphView) -> set[str]:
    """Return the ops whose results reach a Log with little change, as in `log(p + 1e-12)`."""
    found, pending = set(), [node for node in view.nodes.values() if node.op == "Log"]
    while pending:
        for port in pending.pop().inputs:
            if port.node not in found and (source := view.origin(port)):
                found |= {port.node, source.name}
                pending += [source] if source.op in _KEEPS_SMALL_NUMBERS else []
    return found


EQUIVALENTS: dict[str, Equivalent] = {
    "OneHot": _one_hot,
    "TruncateDiv": _truncate_div,
    **dict.fromkeys(["Mod", "TruncateMod"], _truncate_mod),
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    **{f"UnsortedSegment{kind}": _unsorted_segments for kind in ("Sum", "Prod", "Max", "Min")},
    **{f"Segment{kind}": _sorted_segments for kind in ("Mean", "Max", "Min")},
    **{f"SparseSegment{kind}": _sorted_segments for kind in ("Mean", "SqrtN")},
    "ScatterNd": _scatter,
    **dict.fromkeys(["MaxPool", "AvgPool"], _pool),
    "CropAndResize": _crop_and_resize,
    "ResizeBilinear": _resize_bilinear,
    "ResizeNearestNeighbor": _resize_nearest,
    **dict.fromkeys(["MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"], _diagonal_matrix),
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
}


def for_onnx(graph_def: tf.GraphDef) -> tf.GraphDef:
    """Return a copy of a frozen graph that tf2onnx converts without changing its meaning."""
    result, view = tf.GraphDef(), GraphView(graph_def)
    result.CopyFrom(graph_def)

    def fixed_size(node: Node) -> Port | None:
        """Return the size of the TensorArray that `node` takes, unless that array can grow."""
        array = view.origin(node.inputs[0])
        if array is None or array.op != "TensorArrayV3" or array.attribute("dynamic_size").b:
            return None
        return array.inputs[0]

    # tf2onnx cannot ask a TensorArray for its size, from which `_stack` gets its indices.
    for proto in result.node:
        if proto.op == "TensorArraySizeV3" and (size := fixed_size(view.nodes[proto.name])):
            proto.op, proto.input[:] = "Identity", [str(size)]
            proto.attr["T"].type = tf.int32.as_datatype_enum

    def stack(node: Node, *inputs: tf.Tensor) -> tf.Tensor | None:
        return _stack(node, *inputs) if fixed_size(node) else None

    logged = {
        name for each in (view, *view.functions.values()) for name in _before_logarithms(each)
    }

    def sigmoid(node: Node, x: tf.Tensor) -> tf.Tensor | None:
        """ONNX Runtime's is only right to about 1e-7, and 0 below -18, which a logarithm shows."""
        return 1 / (1 + tf.exp(-x)) if node.name in logged else None

    in_context = {"TensorArrayGatherV3": stack, "Sigmoid": sigmoid}
    return with_equivalents(result, {**EQUIVALENTS, **in_context})


def handlers() -> dict[str, tuple[Callable[..., None], list[str]]]:
    """Return tf2onnx's `custom_op_handlers` for the ops that ONNX has, but that it converts badly.

    A handler takes tf2onnx's graph and node, and edits them.
    """
    from onnx import TensorProto
    from tf2onnx.onnx_opset import controlflow, logical, tensor

    wide = (TensorProto.INT32, TensorProto.INT64, TensorProto.DOUBLE)

    def select(graph: Any, node: Any, *_: Any) -> None:
        """The converter multiplies instead, so a NaN or infinity on the other side shows."""
        if graph.get_dtype(node.output[0]) in (TensorProto.FLOAT, TensorProto.DOUBLE):
            node.set_attr("handles_nan", True)
        controlflow.Select.version_9(graph, node)

    def compare(graph: Any, node: Any, *_: Any) -> None:
        """Integers are compared as float32, which has only 24 bits."""
        dtype = graph.get_dtype(node.input[0])
        if dtype not in wide:
            logical.GreaterLess.version_7(graph, node)
        elif dtype == TensorProto.INT32:
            # The converter later makes a loop's counter int64, and leaves its limit as it is.
            for index, name in enumerate(list(node.input)):
                cast = graph.make_node("Cast", [name], {"to": TensorProto.INT64})
                graph.replace_input(node, name, cast.output[0], index)

    def top_k(graph: Any, node: Any, *_: Any) -> None:
        """Integers and float64 are sorted as float32."""
        dtype = graph.get_dtype(node.input[0])
        node.type = "TopK"
        tensor.TopKV2.version_11(graph, node)
        if dtype in wide:  # the cast of its input then changes nothing
            node.inputs[0].set_attr("to", dtype)
            graph.set_dtype(node.input[0], dtype)
            graph.set_dtype(node.output[0], dtype)

    by_op = {"Select": select, "SelectV2": select, "Greater": compare, "Less": compare}
    return {op: (handler, []) for op, handler in (by_op | {"TopKV2": top_k}).items()}


def unfit_ops(graph_def: tf.GraphDef) -> Iterator[str]:
    """Describe each op that would be converted to something else, and that has no equivalent."""
    whole = GraphView(graph_def)
    for view in (whole, *whole.functions.values()):
        for node in view.nodes.values():
            if what := _unfit_use(view, node):
                yield f"{node.op} {what} (at {node.name})"


def _unfit_use(view: GraphView, node: Node) -> str | None:
    """Return what about this use of its op ONNX cannot express, or None."""
    sources = [source for port in node.inputs if (source := view.origin(port))]
    if node.op in ("Equal", "NotEqual") and node.attribute("T").type == tf.string:
        # Strings are compared as the numbers that they spell.
        return None if any(source.op == "AsString" for source in sources) else "of strings"
    if node.op == "AsString" and not tf.as_dtype(node.attribute("T").type).is_integer:
        return "of anything but integers"
    if node.op == "NonMaxSuppressionV5" and sources[-1].op == "Const":
        return "that is soft" if tf.make_ndarray(sources[-1].attribute("value").tensor) else None
    return None
