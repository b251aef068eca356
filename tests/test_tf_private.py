"""Each private part of TensorFlow that graphkit uses still exists, and still does its job."""

import ast
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow.compat.v1 as tf

from graphkit import RunError, tf_private
from graphkit.tf1_shim.overlay import added, replaced
from graphkit.tf_private import building, sessions, variables

ROOT = Path(__file__).parents[1]
HOME = set((ROOT / "graphkit/tf_private").glob("*.py"))
CHECKS = {}


def checks(*names):
    return lambda check: CHECKS.update(dict.fromkeys(names, check)) or check


@checks("replace_input")
def _(session):
    total = tf.constant(1) + tf.constant(2)
    tf_private.replace_input(total.op, 1, tf.constant(40))
    assert session.run(total) == 41


@checks("add_control_input")
def _(session):
    later = tf.identity(1)
    tf_private.add_control_input(later.op, tf.Assert(False, ["ran first"]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="ran first"):
        session.run(later)


@checks("set_attribute", "set_device")
def _(session):
    product = tf.matmul([[1, 2], [3, 4]], [[1, 0], [0, 0]])
    tf_private.set_attribute(product.op, "transpose_a", tf.AttrValue(b=True))
    tf_private.set_device(product.op, "/device:CPU:1")
    assert session.run(product).tolist() == [[1, 0], [2, 0]]
    assert product.op.node_def.device == "/device:CPU:1"


@checks("set_gradient_function", "get_gradient_function")
def _(session):
    x = tf.constant(3.0)
    y = tf.square(x)
    assert session.run(tf_private.get_gradient_function(y.op)(y.op, tf.constant(1.0))) == 6
    tf_private.set_gradient_function(y.op, lambda op, gradient: 7 * gradient)
    assert session.run(tf.gradients(y, x)) == [7]


@checks("create_op")
def _(session):
    dtype = {"T": tf.AttrValue(type=tf.int32.as_datatype_enum)}
    op = tf_private.create_op(session.graph, "Neg", [tf.constant(2)], "minus", dtype)
    assert op.name == "minus" and session.run(op.outputs[0]) == -2


@checks("op_callback")
def _(session):
    seen = []

    def callback(kind, *arguments, **names):
        seen.append(kind)

    x = tf.constant(1.0)
    with tf_private.op_callback(callback):
        with tf_private.op_callback(callback):
            tf.sin(x)
        tf.cos(x)
    tf.exp(x)
    assert seen == ["Sin", "Cos"]


@checks("v1_control_flow", "control_flow_context", "set_control_flow_context", "CondContext")
def _(session):
    inside = []
    with tf_private.v1_control_flow():
        flag = tf.placeholder(tf.bool, [])
        assert (
            tf.cond(flag, lambda: inside.append(tf.constant(1)) or 1, lambda: 2).op.type == "Merge"
        )
    branch = tf_private.control_flow_context(inside[0].op)
    assert isinstance(branch, tf_private.CondContext)
    assert tf_private.control_flow_context(session.graph) is None
    tf_private.set_control_flow_context(session.graph, branch)
    assert tf_private.control_flow_context(tf.constant(3).op) is branch


@checks("function_body")
def _(session):
    call = tf.function(lambda x: tf.sin(x), autograph=False)(tf.constant(1.0)).op
    body = tf_private.function_body(session.graph, call.get_attr("f").name)
    assert "Sin" in [op.type for op in body.get_operations()]


@checks("op_definition", "registered_kernels", "STANDARD_PS_OPS")
def _(session):
    assert [a.name for a in tf_private.op_definition("MatMul").input_arg] == ["a", "b"]
    assert tf_private.op_definition("NoSuchOp") is None
    assert "CPU" in {kernel.device_type for kernel in tf_private.registered_kernels("Neg").kernel}
    assert "VarHandleOp" in tf_private.STANDARD_PS_OPS


@checks("register_py_func")
def _(session):
    def double(value):
        return 2 * value

    tf_private.register_py_func("test/double", double)
    assert session.run(tf.raw_ops.PyFunc(input=[2.0], token="test/double", Tout=[tf.float32])) == [
        4
    ]


@checks("is_deterministic", "set_deterministic")
def _(session):
    assert not tf_private.is_deterministic()
    tf_private.set_deterministic(True)
    try:
        assert tf_private.is_deterministic()
        with pytest.raises(RuntimeError, match="seed"):
            tf.random_uniform([])
    finally:
        tf_private.set_deterministic(False)


@checks("prepared", "BaseSession")
def _(session):
    assert tf_private.prepared(session, {"a": [tf.constant(1), tf.no_op()]})() == {"a": [1, None]}
    assert tf.Session.run is tf.InteractiveSession.run is tf_private.BaseSession.run


@checks("StagingArea")
def _(session):
    area = tf_private.StagingArea([tf.int32], [()])
    session.run(area.put([tf.constant(5)]))
    assert session.run(area.get()) == [5]


@checks("PartitionedVariable")
def _(session):
    parts = tf.get_variable("w", [4], partitioner=tf.fixed_size_partitioner(2))
    assert isinstance(parts, tf_private.PartitionedVariable)


@checks("Timeline")
def _(session):
    x, trace = tf.placeholder(tf.float32), tf.RunMetadata()
    session.run(tf.sin(x), {x: 1}, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), trace)
    events = json.loads(tf_private.Timeline(trace.step_stats).generate_chrome_trace_format())
    assert "Sin" in [event["name"] for event in events["traceEvents"]]


@checks("diverted_sessions", "default_session_config")
def _(session):
    with tf.Graph().as_default() as other:
        tf.constant(2, name="value")

    def divert(graph, config):
        bare = sessions.BareGraph(graph, id)
        bare.add(other.as_graph_def().node)
        return SimpleNamespace(bare=bare, config=tf_private.default_session_config(), update=id)

    value = tf.constant(1, name="value")
    with sessions.diverted_sessions(divert), tf.Session() as diverted:
        assert (diverted.run(value), session.run(value)) == (2, 1)
    with sessions.DivertedSession("", value.graph, divert(value.graph, None)) as diverted:
        assert diverted.run(value) == 2


@checks("take_in_graph")
def _(session):
    with tf.device("/cpu:7"):
        tf.constant(1)
    with tf.Session() as strict, pytest.raises(tf.errors.InvalidArgumentError, match="CPU:7"):
        tf_private.take_in_graph(strict)


@checks("quick_graph", "quick_variables", "graph_to_repeat_in", "serialised")
def _(session):
    with building.quick_graph() as graph, variables.quick_variables():
        assert building.graph_to_repeat_in("name") is graph
        sums = [tf.get_variable(name, [], initializer=tf.ones_initializer()) + 2 for name in "ab"]
        assert graph.recipes and graph.constants
        with tf.Session() as own:
            own.run(tf.global_variables_initializer())
            assert own.run(sums) == [3, 3]
    assert building.graph_to_repeat_in("name") is None


@checks("body_of")
def _(session):
    function = tf.function(lambda x: tf.negative(x, "minus"))
    traced = function.get_concrete_function(tf.TensorSpec([3]))
    assert sessions.body_of(traced.function_def).get_tensor_by_name("minus:0").shape == [3]


@checks("edited_graph_defs")
def _(session):
    tf.constant(1)
    with tf_private.edited_graph_defs(lambda definition: definition.ClearField("node")):
        assert not session.graph.as_graph_def().node
    assert len(session.graph.as_graph_def().node) == 1


@checks("find_devices")
def _(session):
    assert len(tf_private.find_devices()) == len(tf.config.list_physical_devices())


@checks("silence_deprecations")
def _(session):
    assert tf_private.deprecation._PRINT_DEPRECATION_WARNINGS
    with replaced(tf_private.deprecation, {"_PRINT_DEPRECATION_WARNINGS": True}):
        tf_private.silence_deprecations()
        assert not tf_private.deprecation._PRINT_DEPRECATION_WARNINGS


def offered_names():
    for statement in (s for file in HOME for s in ast.parse(file.read_text()).body):
        if isinstance(statement, ast.FunctionDef) and not statement.name.startswith("_"):
            yield statement.name
        elif isinstance(statement, ast.ImportFrom):
            yield from (alias.name for alias in statement.names if alias.asname == alias.name)


@pytest.mark.parametrize("name", sorted(offered_names()))
def test_each_private_name_does_its_job(session, name):
    CHECKS[name](session)


def test_no_other_module_outside_the_shim_uses_private_parts():
    classes = (tf.Graph, tf.Operation, tf.Tensor, tf.Session, tf.Variable)
    private = {name for cls in classes for name in dir(cls) if re.match("_[a-z]", name)}
    files = [file for top in ("graphkit", "stages", "cli") for file in (ROOT / top).rglob("*.py")]
    users = set()
    for file in files:
        if "tensorflow" not in (text := file.read_text()) or "tf1_shim" in file.parts:
            continue
        attributes = re.findall(r"(?<!\bself)\.(_\w+)", text)
        if "tensorflow.python" in text or private.intersection(attributes):
            users.add(file)
    assert users == HOME


def test_the_shim_refuses_to_set_a_switch_that_is_gone():
    module = SimpleNamespace(__name__="toggles", present=1)
    with pytest.raises(RunError, match="toggles has no renamed"), replaced(module, {"renamed": 2}):
        pass
    with replaced(module, {"present": 2}), added(module, {"new": 3}):
        assert (module.present, module.new) == (2, 3)
    assert vars(module) == {"__name__": "toggles", "present": 1}
