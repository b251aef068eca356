"""Walking, copying and rewiring graphs with `tf.contrib.graph_editor`."""

import tensorflow as tf
import tensorflow.contrib.graph_editor as ge


def diamond():
    x = tf.constant([1.0, 2.0], name="x")
    with tf.name_scope("sides"):
        left = tf.square(x, name="left")
        right = tf.exp(x, name="right")
    top = tf.add(left, right, name="top")
    return x, left, right, top, tf.multiply(top, top, name="y")


def names(found):
    return sorted(each.name for each in found)


def run(fetches):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(fetches)


def case_walks():
    x, left, right, top, y = diamond()
    walks = [
        ge.get_forward_walk_ops(left.op),
        ge.get_forward_walk_ops([x.op], inclusive=False),
        ge.get_forward_walk_ops([left]),
        ge.get_forward_walk_ops([x.op], stop_at_ts=[top]),
        ge.get_forward_walk_ops([x.op, y.op], within_ops=[x.op, right.op]),
        ge.get_forward_walk_ops([x.op], within_ops_fn=lambda op: op.type != "Exp"),
        ge.get_backward_walk_ops([y.op], stop_at_ts=[left]),
        ge.get_backward_walk_ops(top.op, inclusive=False, within_ops=[top.op, left.op]),
    ]
    return [names(walk) for walk in walks]


def case_filters():
    _, left, _, top, y = diamond()
    graph = y.graph
    selections = [
        ge.filter_ts([top.op, left.op], True),
        ge.filter_ts_from_regex([top.op], "t:0"),
        ge.filter_ops(graph, lambda op: len(op.inputs) == 2),
        ge.get_name_scope_ops(graph, "sides/"),
        ge.select_ops("sides/.*", y.op, left.op, graph=graph),
    ]
    return [[each.name for each in selection] for selection in selections]


def case_copies_have_names_collections_and_control_inputs():
    x, left, _, top, y = diamond()
    ge.add_control_inputs(y.op, [left.op, x.op])
    tf.add_to_collection(tf.GraphKeys.LOSSES, y)
    tf.add_to_collection("mine", top)
    view, info = ge.copy_with_input_replacements(
        ge.sgv([y.op, top.op, left.op]), {x: x + 1}, dst_scope="again"
    )
    copy = info.transformed(y)
    collections = {key: names(tf.get_collection(key)) for key in ["losses", "mine", "again/mine"]}
    return names(view.ops), names(copy.op.control_inputs), collections, run([y, copy])


def case_graph_replace():
    x, left, right, _, y = diamond()
    replaced = ge.graph_replace({"y": y, "right": right}, {left: 3 * x})
    return names(replaced.values()), run([y, replaced, tf.gradients(replaced["y"], x)])


def case_rerouting():
    x, left, right, top, y = diamond()
    difference, kept = left - right, 2 * top
    counts = [
        ge.reroute_ts([x], [left], can_modify=[difference.op]),
        ge.reroute_ts([x], [top], cannot_modify=[kept.op]),
    ]
    return counts, run([difference, kept, y])


def case_a_gradient_through_a_recomputed_branch():
    weight = tf.Variable([0.5, -1.0])
    hidden = tf.tanh(weight)
    loss = tf.reduce_sum(tf.cond(hidden[0] > 0, lambda: hidden * weight, lambda: -hidden))
    tail = ge.get_forward_walk_ops([hidden.op], inclusive=False)
    _, info = ge.copy_with_input_replacements(ge.sgv(tail), {})
    cut = tf.stop_gradient(hidden)
    ge.reroute_ts([cut], [hidden], can_modify=info._transformed_ops.values())
    return run(tf.gradients(info._transformed_ops[loss.op]._outputs[0], [cut, weight]))
