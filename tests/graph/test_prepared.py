import tensorflow.compat.v1 as tf

from graphkit.tf_private import prepared


def test_preparing_runs_nothing_and_each_call_gives_the_structure_asked_for():
    with tf.Graph().as_default(), tf.Session() as session:
        count = tf.Variable(0.0)
        raised = count.assign_add(1.0) * 1.0
        session.run(count.initializer)
        run = prepared(session, [{"twice": (raised, raised)}, tf.no_op(), {}, tf.constant(b"a")])
        assert session.run(count) == 0
        assert [run(), run()] == [[{"twice": (n, n)}, None, {}, b"a"] for n in (1, 2)]
