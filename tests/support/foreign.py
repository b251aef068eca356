"""Files as other people's TensorFlow 1 scripts write them."""

import numpy as np
import tensorflow.compat.v1 as tf

_rng = np.random.default_rng(11)
KERNEL = _rng.normal(size=(3, 2)).astype(np.float32)
MEAN = np.array([0.5, -1.0], np.float32)


def save_checkpoint(prefix, values, **options):
    """A checkpoint without a graph. `options` go to the Saver."""
    with tf.Graph().as_default(), tf.Session(config=two_cpus()) as session:
        named = {}
        for index, (name, value) in enumerate(values.items()):
            with tf.device(f"/cpu:{index % 2}"):
                named[name] = tf.Variable(value)
        session.run(tf.global_variables_initializer())
        prefix.parent.mkdir(parents=True, exist_ok=True)
        tf.train.Saver(named, **options).save(session, str(prefix), write_meta_graph=False)
    return prefix


def two_cpus():
    return tf.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True)


def save_training_run(prefix, fault="", resource=False):
    """`prediction` = batch @ KERNEL - MEAN, fed from a queue, in two towers on GPUs."""

    def variable(name, value, **options):
        with tf.device("/cpu:0"):
            return tf.get_variable(name, initializer=value, use_resource=resource, **options)

    def tower(x, index):
        scope = f"tower_{index}" if fault == "duplicated_variable" else "net"
        with tf.variable_scope(scope, reuse=tf.AUTO_REUSE, auxiliary_name_scope=False):
            y = x @ variable("kernel", KERNEL)
            mean = variable("moving_mean", MEAN, trainable=False)
        update = tf.assign_sub(mean, 0.1 * (mean - tf.reduce_mean(y, 0)), name="AssignMovingAvg")
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
        waits = index == 0 and fault != "update_never_run"
        if fault == "no_gpu_kernel":
            y += tf.image.resize_area(x[:, :, None, None], [2, 1])[:, :, 0, 0]
        with tf.control_dependencies([update.op] if waits else []):
            return tf.subtract(y, mean, name="prediction")

    with tf.Graph().as_default(), tf.Session(config=two_cpus()) as session:
        batch = tf.FIFOQueue(8, tf.float32, [3]).dequeue_many(4, name="batch")
        loss = 0
        for index in range(2):
            with tf.device(f"/gpu:{index}"), tf.name_scope(f"tower_{index}"):
                loss += tf.reduce_mean(tower(batch, index) ** 2)
        if fault == "no_gradient":
            variable("spare", 1.0)
        trained = tf.trainable_variables()
        if fault == "frozen_written":
            trained.append(variable("gain", 1.0, trainable=False))
            loss *= trained[-1]
        tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss, var_list=trained)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(prefix))
    return prefix


def save_graph(path, build):
    """The binary GraphDef of what `build` makes, with shapes."""
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    return path
