"""A saved graph may compute and do nothing else."""

import re

import pytest
import tensorflow.compat.v1 as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import c_api_util

from graphkit.graphdef.allowed_ops import ALLOWED_OPS, UnfitOpError, checked_library
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.tf1_shim.behaviour import tensorflow_1
from support.cli import graphkit, sets
from support.imported import arrays, fit

#: What the ops that reach outside a graph call their inputs and attributes, and themselves.
OUTSIDE_ARGUMENT = re.compile(
    r"file|path$|prefix|(^|_)dir(ectory)?$|^pattern$|address|endpoint|^token$|^descriptor_source$|"
    r"memory_region|debug_urls"
)
OUTSIDE_NAME = re.compile(
    r"File|Reader|Save|Restore|PyFunc|Dataset|Iterator|^Rpc|Send|Recv|Writer|Debug(?!Gradient)|"
    r"Abort|Remote|Collective|Nccl|TPU|XlaCallModule|SessionHandle|SessionTensor"
)
#: Their `pattern` is a regular expression, which is matched against a tensor.
ON_TEXT = {"RegexFullMatch", "RegexReplace", "StaticRegexFullMatch", "StaticRegexReplace"}


def registered_ops():
    buffer = c_api_util.ScopedTFBuffer(b"")
    buffer.buffer = pywrap_tf_session.TF_GetAllOpList()
    return op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer.buffer)).op


def is_accepted(op, place):
    meta = tf.MetaGraphDef()
    node = meta.graph_def.node.add(name="node", op=op)
    if place != "graph":
        outer, inner = (meta.graph_def.library.function.add() for _ in range(2))
        outer.signature.name, inner.signature.name = "outer", "inner"
        outer.node_def.add(name="case", op="Case").attr["branches"].list.func.add(name="inner")
        inner.node_def.add(name="node", op=op)
        node.op, node.attr["f"].func.name = "PartitionedCall", "outer"
    graph = ModelGraph(meta, "theirs.pb")
    try:
        checked_library(graph, graph.view.nodes.values())
    except UnfitOpError as error:
        assert error.op == op
        return False
    return True


@pytest.mark.parametrize("place", ["graph", "a function that a function calls"])
def test_of_all_that_tensorflow_registers_only_the_listed_ops_pass(place):
    names = [op.name for op in registered_ops()]
    assert len(names) > 1400
    assert {name for name in [*names, "OpOfTheFuture"] if is_accepted(name, place)} == ALLOWED_OPS


def test_no_listed_op_has_a_sign_of_reaching_outside():
    suspects = {
        op.name
        for op in registered_ops()
        if OUTSIDE_NAME.search(op.name)
        or any(OUTSIDE_ARGUMENT.search(part.name) for part in (*op.input_arg, *op.attr))
    }
    assert {"ReadFile", "ImmutableConst", "DecodeProtoV2", "MatchingFiles"} <= suspects
    assert suspects & ALLOWED_OPS <= ON_TEXT


def reading(path):
    return tf.strings.to_number(tf.io.read_file(str(path)))


def writing(path):
    with tf.control_dependencies([tf.io.write_file(str(path), "replaced")]):
        return tf.identity(1.0)


def printing(path):
    with tf.control_dependencies([tf.print("replaced", output_stream=f"file://{path}")]):
        return tf.identity(1.0)


def mapping(path):
    return tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[], memory_region_name=str(path))


def writing_in_a_function(path):
    return tf.function(lambda: writing(path), autograph=False)()


@pytest.mark.parametrize("place", ["initialiser", "output"])
@pytest.mark.parametrize("touch", [reading, writing, printing, mapping, writing_in_a_function])
def test_a_saved_graph_touches_no_file(tmp_path, touch, place):
    notes, prefix = tmp_path / "notes.txt", tmp_path / "old/model"
    notes.write_text("1234")
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        x, y = tf.placeholder(tf.float32, [None, 3], "x"), tf.placeholder(tf.float32, [None], "y")
        body = tf.Variable(1.0, name="body")
        head = tf.Variable(touch(notes) if place == "initialiser" else 1.0, name="head")
        out = tf.multiply(x[:, 0] * body * head, touch(notes) if place == "output" else 1, "out")
        tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean((out - y) ** 2))
        session.run([body.assign(1.0), head.assign(1.0)])
        tf.train.Saver().save(session, str(prefix))
    meta, data = f"{prefix}.meta", arrays(tmp_path / "data.npz")

    named = sets(model__outputs="[out]")
    results = [fit(meta, tmp_path, *named, *sets(init__exclude="[head]"), status=2)]
    if place == "output":
        results.append(
            graphkit("predict", meta, data, *named, "--output", tmp_path / "out", status=2)
        )
        export = ["--outputs", "out", "--output", tmp_path / "model.pb"]
        results.append(graphkit("export-ckpt", meta, *export, status=2))
    for result in results:
        assert re.search("type (ReadFile|WriteFile|PrintV2|ImmutableConst)", result.stderr)
    assert notes.read_text() == "1234"
