"""Writing an inference graph in each format, and running the file in that format's runtime."""

import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.data.strings import as_strings, holds_strings
from graphkit.errors import InputError, name_some
from graphkit.export import onnx_ops, tflite_ops
from graphkit.export.inference import NOTES, Inference, cpu_session
from graphkit.export.splicing import with_equivalents
from graphkit.runtime import tensorflow_writing

ONNX_OPSET = 17
_SIGNATURE = "serving_default"
#: Computes a file's outputs from its inputs, both under the names that `Inference` has for them.
Runner = Callable[[Arrays], Arrays]


class GraphFormat(NamedTuple):
    """How to write one graph format, and how to run the written file in its `runtime`."""

    write: Callable[[Inference, Path], None]
    #: Loads the file afresh.
    load: Callable[[Inference, Path], Runner]
    runtime: str
    #: Whether the format supports fewer ops than TensorFlow.
    portable: bool
    #: Whether inputs and outputs are named by signature keys, and not by their ops.
    has_signature: bool
    #: Whether the weights lie in the graph's own buffer, whose size is limited.
    is_one_buffer: bool = True


def require_runtime(format: str) -> None:
    """Raise InputError, with the command to install them, if `format` needs missing packages."""
    if format == "onnx" and not all(map(find_spec, ["tf2onnx", "onnx", "onnxruntime"])):
        raise InputError("ONNX needs the onnx extra: pip install tf2onnx onnx onnxruntime.")
    if format == "tflite" and not find_spec("ai_edge_litert"):
        raise InputError("TFLite needs the tflite extra: pip install ai-edge-litert.")


def node_name(tensor: tf.Tensor) -> str:
    """Return a tensor's name in a format without signatures: its own name without ":0"."""
    return tensor.name.removesuffix(":0")


def _write_saved_model(inference: Inference, path: Path) -> None:
    with inference.session.graph.as_default(), tensorflow_writing(path):
        signature = tf.saved_model.predict_signature_def(inference.inputs, inference.outputs)
        builder = tf.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            inference.session, ["serve"], {_SIGNATURE: signature}, strip_default_attrs=True
        )
        builder.save()


def _load_saved_model(inference: Inference, path: Path) -> Runner:
    def run(values: Arrays) -> Arrays:
        with tf.Graph().as_default() as graph, cpu_session(graph) as session:
            signature = tf.saved_model.load(session, ["serve"], str(path)).signature_def[_SIGNATURE]
            return session.run(
                {name: info.name for name, info in signature.outputs.items()},
                {signature.inputs[name].name: value for name, value in values.items()},
            )

    return run


def _write_frozen(inference: Inference, path: Path) -> None:
    path.write_bytes(inference.frozen().SerializeToString())


def _load_frozen(inference: Inference, path: Path) -> Runner:
    def run(values: Arrays) -> Arrays:
        with tf.Graph().as_default() as graph, cpu_session(graph) as session:
            tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
            return session.run(
                {name: tensor.name for name, tensor in inference.outputs.items()},
                {inference.inputs[name].name: value for name, value in values.items()},
            )

    return run


def _write_onnx(inference: Inference, path: Path) -> None:
    import onnx
    import tf2onnx

    inputs, outputs = inference.inputs.values(), inference.outputs.values()
    frozen = inference.frozen()
    if unfit := list(onnx_ops.unfit_ops(frozen)):
        raise _cannot_hold("ONNX", unfit)
    with _converting("ONNX"):
        model, _ = tf2onnx.convert.from_graph_def(
            onnx_ops.for_onnx(frozen),
            name="graphkit",
            input_names=[tensor.name for tensor in inputs],
            output_names=[tensor.name for tensor in outputs],
            tensors_to_rename={tensor.name: node_name(tensor) for tensor in (*inputs, *outputs)},
            opset=ONNX_OPSET,
            custom_op_handlers=onnx_ops.handlers(),
        )
    # tf2onnx leaves an op that it cannot convert in the model, and does not raise.
    graphs, lacking = [model.graph], {}
    while graphs:
        for node in graphs.pop().node:
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            if not onnx.defs.has(node.op_type, ONNX_OPSET, node.domain):
                lacking[node.op_type] = f"{node.op_type} (at {node.name})"
    if lacking:
        raise _cannot_hold("ONNX", list(lacking.values()))
    if inference.notes:
        model.metadata_props.add(key=NOTES, value=inference.notes)
    path.write_bytes(model.SerializeToString())


def _load_onnx(inference: Inference, path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised as well
    with _converting("ONNX"):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(values: Arrays) -> Arrays:
        feeds = {
            node_name(inference.inputs[name]): _as_text(v, name) if v.dtype == object else v
            for name, v in values.items()
        }
        with _converting("ONNX"):
            found = session.run([node_name(tensor) for tensor in inference.outputs.values()], feeds)
        return _with_bytes(dict(zip(inference.outputs, found, strict=True)))

    return run


def _as_text(strings: np.ndarray, name: str) -> np.ndarray:
    """Return the bytes of the input `name` as str objects, which is how ONNX takes strings."""
    try:
        return np.array([value.decode() for value in strings.flat], object).reshape(strings.shape)
    except UnicodeDecodeError:
        raise InputError(
            f"ONNX takes only UTF-8 text as strings, and the sample of '{name}' holds other bytes. "
            "Use --format saved-model or frozen."
        ) from None


def _with_bytes(outputs: Arrays) -> Arrays:
    """Return another runtime's `outputs` with any strings as bytes, as TensorFlow gives them."""
    return {
        name: as_strings(value, f"The output '{name}'") if holds_strings(value) else value
        for name, value in outputs.items()
    }


def _write_tflite(inference: Inference, path: Path) -> None:
    # By way of a SavedModel, which keeps the signature's names and its axes of any size.
    with tempfile.TemporaryDirectory(prefix="graphkit-") as folder, _converting("TFLite"):
        frozen = inference.frozen()
        changed = with_equivalents(frozen, tflite_ops.EQUIVALENTS)
        with nullcontext(inference) if changed is frozen else inference.imported(changed) as ready:
            _write_saved_model(ready, Path(folder, "model"))
        converter = tf2.lite.TFLiteConverter.from_saved_model(str(Path(folder, "model")))
        content = converter.convert()
    path.write_bytes(_with_metadata(content, inference.notes) if inference.notes else content)


def _with_metadata(content: bytes, notes: str) -> bytes:
    """Return the TFLite model `content` with `notes` added as the metadata entry `NOTES`."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content)
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer, buffer.data = NOTES, len(model.buffers), notes.encode()
    model.metadata, model.buffers = [*(model.metadata or ()), entry], [*model.buffers, buffer]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _load_tflite(inference: Inference, path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    content = path.read_bytes()

    def run(values: Arrays) -> Arrays:
        feeds = {name: v.astype(bytes) if v.dtype == object else v for name, v in values.items()}
        with _converting("TFLite"):
            # An interpreter that has failed once cannot be used again.
            interpreter = Interpreter(model_content=content)
            return _with_bytes(interpreter.get_signature_runner(_SIGNATURE)(**feeds))

    return run


@contextmanager
def _converting(format: str) -> Iterator[None]:
    """Silence a converter or its runtime in the block, and turn a failure into a short InputError.

    These libraries raise errors of many classes, with pages of text, and also log from C++.
    """
    sys.stderr.flush()
    stderr, level = os.dup(2), logging.root.manager.disable
    with Path(os.devnull).open("wb") as nowhere, warnings.catch_warnings():
        os.dup2(nowhere.fileno(), 2)
        warnings.simplefilter("ignore")
        logging.disable()
        try:
            yield
        except (MemoryError, OSError):
            raise
        except Exception as error:
            if ops := re.findall(r"'tf\.(\w+)' op", str(error)):
                raise _cannot_hold(format, list(dict.fromkeys(ops))) from error
            cause = str(error).strip().partition("\n")[0][:400] or type(error).__name__
            raise InputError(
                f"{format} cannot hold this graph: {cause}\nUse --format saved-model or frozen."
            ) from error
        finally:
            logging.disable(level)
            os.dup2(stderr, 2)
            os.close(stderr)


def _cannot_hold(format: str, ops: list[str]) -> InputError:
    return InputError(
        f"{format} cannot hold the op {name_some(ops)}. Use --format saved-model or frozen, or "
        "have the stage build an equivalent when context.portable is set."
    )


GRAPH_FILES = {
    "saved-model": GraphFormat(
        _write_saved_model, _load_saved_model, "TensorFlow", False, True, False
    ),
    "frozen": GraphFormat(_write_frozen, _load_frozen, "TensorFlow", False, False),
    "onnx": GraphFormat(_write_onnx, _load_onnx, "ONNX Runtime", True, False),
    "tflite": GraphFormat(_write_tflite, _load_tflite, "LiteRT", True, True),
}
