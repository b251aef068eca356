"""A session's copy of its graph keeps the names, the control flow and the functions."""

import threading

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.kernels.sessions import open_session
from graphkit.tf_private import sessions, v1_control_flow
from support.convolutions import quick_session


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as made:
        yield made


def doubled(x):
    """Twice a [1, 1, H, W] image. Unless a rule replaces it, a CPU cannot compute this."""
    y = tf.nn.conv2d(x, np.full([1, 1, 1, 1], 2, "f"), [1] * 4, "SAME", data_format="NCHW")
    larger = tf.nn.depth_to_space(tf.tile(y, [1, 4, 1, 1]), 2, data_format="NCHW")
    return larger[:, :, ::2, ::2]


def loop_and_branch():
    x, taken = tf.ones([1, 1, 2, 2]), tf.placeholder(tf.bool, [])
    _, looped = tf.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, doubled(y)), [0, x])
    chosen = tf.cond(taken, lambda: doubled(looped), lambda: tf.add_n([looped, looped, looped]))
    return [chosen, tf.gradients(chosen, x)[0]], taken


@pytest.mark.parametrize("is_late", [False, True], ids=["at once", "after a first run"])
@pytest.mark.parametrize("version", [1, 2])
def test_replaced_ops_run_in_loops_and_only_in_the_branch_that_is_taken(version, is_late):
    with quick_session() as session:
        if is_late:
            session.run(tf.no_op())
        results, taken = (v1_control_flow()(loop_and_branch) if version == 1 else loop_and_branch)()
        found = [np.mean(session.run(results, {taken: t}), (1, 2, 3, 4)) for t in (True, False)]
    assert ("Merge" in {op.type for op in taken.graph.get_operations()}) == (version == 1)
    assert np.array(found).tolist() == [[16, 16], [24, 24]]


def test_replaced_ops_run_in_nested_functions_and_in_an_imported_graph(graph):
    inner = tf.function(doubled, autograph=False)
    outer = tf.function(lambda x: inner(inner(x)), autograph=False)
    x = tf.ones([1, 1, 2, 2])
    results = [outer(x)]
    results += tf.gradients(results, x)
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph.as_graph_def(), name="")
    for own in (graph, imported):
        with quick_session(own) as session:
            assert np.unique(session.run([y.name for y in results])).tolist() == [4]
    with tf.Session() as plain, pytest.raises(tf.errors.OpError):
        plain.run(results)


def test_a_replaced_op_is_fed_and_fetched_by_name_and_is_stored_as_written(graph):
    counter = tf.Variable(0)
    with tf.control_dependencies([counter.assign_add(1)]):
        y = doubled(tf.ones([1, 1, 1, 1]))
    after = y + 1
    written = graph.as_graph_def()
    with quick_session() as session:
        session.run(counter.initializer)
        assert session.graph is graph
        assert session.run("Conv2D:0").item() == 2
        assert session.run(counter) == 1
        assert session.run(after, {"Conv2D:0": [[[[7]]]]}).item() == 8
        assert session.graph_def == written


def test_a_later_op_may_be_named_as_an_earlier_ones_scope(graph):
    first = tf.constant(2, name="block/value")
    with quick_session() as session:
        assert session.run(first) == 2
        assert session.run(tf.negative(first, "block")) == -2


def test_a_graph_too_large_for_one_message_is_copied_op_by_op(monkeypatch):
    monkeypatch.setattr(sessions, "_LARGE_GRAPH_BYTES", 200)
    with quick_session() as session:
        assert session.run(tf.reduce_sum(doubled(np.ones([1, 1, 10, 10], "f")))) == 200


def test_the_copy_follows_a_graph_that_grows_while_other_threads_run_it():
    with quick_session() as session:
        total = tf.Variable(0, dtype=tf.int64)
        step = total.assign_add(1, use_locking=True)
        session.run(total.initializer)
        others = [
            threading.Thread(target=lambda: [session.run(step) for _ in range(50)]) for _ in "ab"
        ]
        for thread in others:
            thread.start()
        for n in range(4):
            rows = tf.data.Dataset.from_tensor_slices(np.arange(100)).map(lambda x, n=n: x + n)
            with tf.control_dependencies([step]), tf.colocate_with(total):
                first = tf.data.make_one_shot_iterator(rows).get_next() * 2
            assert session.run(first) == 2 * n
        for thread in others:
            thread.join()
        assert session.make_callable(total)() == 104


@pytest.mark.grappler
def test_a_fetched_transpose_of_a_replaced_op_survives_tensorflows_default_passes(graph):
    image = np.arange(8, dtype="f").reshape(1, 2, 2, 2)
    x = tf.placeholder(tf.float32, image.shape)
    y = tf.nn.max_pool(x, 1, 1, "SAME", "NCHW")
    with open_session(graph, tf.ConfigProto(device_count={"GPU": 0})) as session:
        for source in (y, tf.identity(y)):
            found = session.run(tf.transpose(source, [0, 2, 3, 1]), {x: image})
            assert found.tolist() == image.transpose(0, 2, 3, 1).tolist()
