"""`tf.contrib.opt`."""

import tempfile

import numpy as np
import tensorflow as tf

opt = tf.contrib.opt
START = [[1.0, -2.0], [0.5, 3.0], [-1.5, 0.25]]


def session():
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    result = tf.Session(config=config)
    result.run(tf.global_variables_initializer())
    return result


def trained(make_step):
    """All variables after three steps, with dense and sparse gradients on both kinds of variable.

    The gradients do not depend on the variables, as 1.15's weight decay races with reading them.
    """
    rows, slope = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [])
    loss = 0.0
    for kind, resource in [("ref", False), ("resource", True)]:
        dense = tf.get_variable(kind + "_dense", initializer=START[0], use_resource=resource)
        table = tf.get_variable(kind + "_table", initializer=START, use_resource=resource)
        loss += slope * tf.reduce_sum(dense * [1.0, -3.0] + tf.gather(table, rows) * [2.0, 0.5])
    step = make_step(loss)
    with session() as run:
        for chosen, value in [([0, 1, 0], 1.0), ([2], -0.5), ([0, 2], 0.25)]:
            run.run(step, {rows: chosen, slope: value})
        return {v.op.name: run.run(v) for v in tf.global_variables()}


def case_adam_w():
    return trained(opt.AdamWOptimizer(0.1, 0.05).minimize)


def case_momentum_w_on_some_variables():
    def step(loss):
        optimizer = opt.MomentumWOptimizer(tf.constant(0.1), 0.05, 0.8, use_nesterov=True)
        pairs = optimizer.compute_gradients(loss)
        return optimizer.apply_gradients(pairs, decay_var_list=tf.trainable_variables()[1:3])

    return trained(step)


def case_minimize_decays_all_variables():
    optimizer = opt.extend_with_decoupled_weight_decay(tf.train.AdagradOptimizer)(
        0.1, learning_rate=0.5
    )
    return trained(lambda loss: optimizer.minimize(loss, decay_var_list=tf.global_variables()[:1]))


def case_lazy_adam():
    return trained(opt.LazyAdamOptimizer(0.1, 0.8, 0.9).minimize)


def case_nadam():
    return trained(opt.NadamOptimizer(0.1, 0.8, 0.9).minimize)


def case_adamax():
    return trained(opt.AdaMaxOptimizer(0.1, 0.8, 0.9).minimize)


def case_lars():
    return trained(opt.LARSOptimizer(0.5, 0.8, 0.1, 0.2, skip_list=["resource"]).minimize)


def case_moving_average():
    weights = tf.get_variable("weights", initializer=START, use_resource=True)
    optimizer = opt.MovingAverageOptimizer(tf.train.MomentumOptimizer(0.1, 0.5), 0.6)
    step = optimizer.minimize(tf.nn.l2_loss(weights), tf.train.create_global_step())
    saver = optimizer.swapping_saver()
    with session() as run, tempfile.TemporaryDirectory() as folder:
        run.run(step)
        run.run(step)
        path = saver.save(run, folder + "/model")
        return {n: tf.train.load_variable(path, n) for n, _ in tf.train.list_variables(path)}


def case_scipy():
    point, unused, target = tf.Variable(START), tf.Variable(7.0), tf.placeholder(tf.float32, [])
    loss, losses, steps = tf.reduce_sum((point - target) ** 2 * [1.0, 3.0]), [], []
    bounded = opt.ScipyOptimizerInterface(
        loss, var_to_bounds={point: ([-np.inf, 2.5], 4)}, options={"maxiter": 50, "ftol": 1e-12}
    )
    constrained = opt.ScipyOptimizerInterface(
        loss, [point], [point[0, 0] - 1], [point[1, 1] - 3], method="SLSQP"
    )
    with session() as run:
        bounded.minimize(run, {target: 2}, [loss], steps.append, losses.append)
        first = run.run([point, unused])
        constrained.minimize(run, {target: 0})
        ends = [np.round(value, 2) for value in (*first, run.run(point))]
    return ends, losses[:2], steps[0]
