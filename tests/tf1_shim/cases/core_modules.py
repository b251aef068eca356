"""Private modules, small habits of 1.15, and what tf-slim lacks."""

import operator
import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.contrib import slim
from tensorflow.contrib.framework.python.ops import add_arg_scope, variables
from tensorflow.contrib.layers.python.layers import initializers, layers, utils
from tensorflow.contrib.slim.python.slim.data import dataset_data_provider, tfexample_decoder
from tensorflow.contrib.tensorboard.plugins import projector
from tensorflow.python import pywrap_tensorflow
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.framework import function, graph_util, ops, tensor_shape
from tensorflow.python.layers import base, convolutional, core, normalization
from tensorflow.python.ops import array_ops, control_flow_ops, rnn_cell, rnn_cell_impl
from tensorflow.python.ops.variables import RefVariable
from tensorflow.python.training import training_ops
from tensorflow.python.util import nest


def attempt(function, *arguments):
    try:
        return str(function(*arguments))
    except (ValueError, TypeError):
        return "refused"


def started():
    session = tf.Session()
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    for variable in tf.trainable_variables():
        shape = variable.shape.as_list()
        variable.load(np.random.RandomState(len(variable.name)).randn(*shape), session)
    return session


def names():
    return {each.op.name: each.dtype.name for each in tf.global_variables()}


def case_classes():
    weight = tf.get_variable("w", [1], use_resource=True)
    dataset = tf.data.Dataset.range(3)
    return [
        core.Dense is tf.layers.Dense,
        base.Layer is tf.layers.Layer,
        convolutional.Conv2D is tf.layers.Conv2D,
        normalization.BatchNormalization is tf.layers.BatchNormalization,
        rnn_cell_impl.LSTMStateTuple is tf.nn.rnn_cell.LSTMStateTuple,
        isinstance(tf.nn.rnn_cell.GRUCell(1), rnn_cell.RNNCell),
        isinstance(weight, tf.Variable),
        isinstance(weight, RefVariable),
        isinstance(weight.value(), tf.Variable),
        isinstance(tf.get_variable("v", [1]), RefVariable),
        isinstance(dataset.map(abs), tf.data.Dataset),
        dataset_ops.Dataset is tf.data.Dataset,
        type(weight + 1) is tf.Tensor,
        tf.version.VERSION,
    ]


def case_moved_names():
    weight = tf.get_variable("w", initializer=[1.0, 2.0])
    doubled = function.Defun(tf.float32, func_name="doubled")(lambda x: x * 2)(weight)
    chosen = control_flow_ops.cond(tf.constant(True), lambda: weight + 1, lambda: weight - 1)
    out = array_ops.stack([ops.convert_to_tensor_or_indexed_slices(doubled), chosen], name="out")
    with started() as session, tempfile.TemporaryDirectory() as folder:
        session.run(training_ops.apply_gradient_descent(weight, 0.5, [1.0, 1.0]))
        path = tf.train.Saver().save(session, folder + "/model")
        frozen = graph_util.convert_variables_to_constants(session, session.graph_def, ["out"])
        return [
            session.run(out),
            pywrap_tensorflow.NewCheckpointReader(path).get_tensor("w"),
            [node.op for node in frozen.node if node.name == "w"],
            [nest.is_sequence(each) for each in ([], "a", {})],
            tf.contrib.framework.nest.is_sequence((1,)),
            [tensor_shape.scalar().as_list(), tensor_shape.matrix(2, 3).as_list()],
        ]


def case_dimensions():
    six, unknown = tf.TensorShape([6, None])
    kinds = ["add", "sub", "mul", "floordiv", "mod", "eq", "ne", "lt"]
    pairs = [(six, 4), (8, six), (six, unknown), (six, 2.0), (six, 0.5), (unknown, unknown)]
    table = {kind: [attempt(getattr(operator, kind), *pair) for pair in pairs] for kind in kinds}
    shape = tf.placeholder(tf.float32, [None, 2, 3]).shape
    return [table, str(shape), repr(shape), repr(np.prod(shape[1:])), attempt(int, unknown)]


def case_positional_arguments():
    x = tf.constant([[1.0, 2.0]])
    entropy = tf.nn.sigmoid_cross_entropy_with_logits
    return [
        attempt(entropy, x * tf.Variable(1.0), x),
        tf.Session().run(entropy(None, x * 0, x)),
        tf.nn.top_k(x, 1, True, "best").values.name,
        tf.scatter_nd([[0]], [1.0], [2], "spread").name,
    ]


def case_tensors_in_numpy():
    x = tf.placeholder_with_default([[1.0, 2.0]] * 3, [None, 2])
    found = [np.prod([tf.shape(x)[0], 2]), np.sum([x, x]), np.array([x[0], x[1]])[1]]
    try:
        np.mean(x)
    except NotImplementedError:
        return tf.Session().run(found)


def case_k_means():
    points = tf.constant([[0.0], [1.0], [8.0], [10.0]])
    made = tf.contrib.factorization.KMeans(points, 2, initial_clusters=[[2.0], [3.0]])
    _, (nearest,), _, _, start, step = made.training_graph()
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    session.run(start)
    session.run(step)
    return [session.run([nearest, "clusters:0"]), names()]


def case_layers_and_their_names():
    x = tf.constant(np.random.RandomState(0).randn(2, 3, 3, 2), tf.float32)
    for _ in range(2):
        x = tf.layers.batch_normalization(tf.layers.conv2d(x, 2, 1), training=True)
        x = slim.batch_norm(slim.separable_conv2d(x, 2, 1, 1), decay=0.5)
    x = tf.layers.conv2d_transpose(slim.conv2d_transpose(x, 2, 1), 2, 1)
    x = core.Dense(3).apply(tf.contrib.layers.instance_norm(x))
    x = layers.layer_norm(slim.fully_connected(tf.layers.flatten(x), 3, None))
    with started() as session:
        value, _ = session.run([x, tf.get_collection(tf.GraphKeys.UPDATE_OPS)])
        moving = [each for each in tf.global_variables() if "moving" in each.name]
        return [value, names(), session.run(moving)]


def case_embeddings():
    ids, made = tf.constant([[1, 2, 1], [3, 0, 0], [0, 0, 0]]), tf.contrib.layers
    found = [
        made.embed_sequence(ids, 4, 2),
        made.embed_sequence(ids, unique=True, scope="EmbedSequence", reuse=True),
        made.bow_encoder(ids, 4, 2),
        slim.bow_encoder(ids, 4, 2, sparse_lookup=False),
    ]
    shapes = [each.shape.as_list() for each in found]
    return [started().run(found), shapes, names(), len(slim.get_model_variables())]


def case_optimize_loss():
    @add_arg_scope
    def weights(size):
        return variables.model_variable("w", [size], initializer=initializers.xavier_initializer())

    with slim.arg_scope([weights], size=2):
        weight = utils.collect_named_outputs("ends", "w", weights() * 1)
    loss = tf.contrib.losses.mean_squared_error(weight, tf.constant([1.0, 2.0]))
    step = tf.train.get_or_create_global_step()
    train = tf.contrib.layers.optimize_loss(loss, step, 0.1, "Adam", clip_gradients=0.5)
    session = started()
    return [[session.run(train) for _ in range(3)], names()]


def case_slim_trains_from_records_and_evaluates():
    def loss_of(path):
        decoder = tfexample_decoder.TFExampleDecoder(
            {"x": tf.FixedLenFeature([2], tf.float32)}, {"x": tfexample_decoder.Tensor("x")}
        )
        data = slim.dataset.Dataset(path, tf.TFRecordReader, decoder, 1, {})
        example = dataset_data_provider.DatasetDataProvider(data, shuffle=False).get(["x"])
        x = slim.prefetch_queue.prefetch_queue([tf.train.batch(example, 2)]).dequeue()
        y = slim.fully_connected(x, 1, weights_initializer=tf.ones_initializer())
        return tf.reduce_mean(y**2)

    with tempfile.TemporaryDirectory() as folder:
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.extend([1, 2])
        with tf.python_io.TFRecordWriter(folder + "/data") as writer:
            writer.write(example.SerializeToString())
        optimizer = tf.train.GradientDescentOptimizer(0.01)
        step = slim.learning.create_train_op(loss_of(folder + "/data"), optimizer)
        # The threads that save by the clock need a process without eager execution.
        untimed = {"save_summaries_secs": 0, "save_interval_secs": 0}
        last = slim.learning.train(step, folder, number_of_steps=2, **untimed)
        with tf.Graph().as_default():
            mean, update = slim.metrics.streaming_mean(loss_of(folder + "/data"))
            saved = tf.train.latest_checkpoint(folder)
            score = slim.evaluation.evaluate_once("", saved, folder, eval_op=update, final_op=mean)
            return [last, score, slim.model_analyzer.analyze_vars(tf.trainable_variables())]


def case_projector():
    config = projector.ProjectorConfig(model_checkpoint_path="model")
    embedding = config.embeddings.add(tensor_name="words:0", metadata_path="words.tsv")
    embedding.sprite.single_image_dim.extend([2, 3])
    with tempfile.TemporaryDirectory() as folder, tf.summary.FileWriter(folder) as writer:
        projector.visualize_embeddings(writer, config)
        return tf.gfile.GFile(folder + "/projector_config.pbtxt").read()


def case_summaries():
    summary = tf.contrib.summary
    with tempfile.TemporaryDirectory() as folder, tf.Session() as session:
        with summary.create_file_writer(folder).as_default(), summary.always_record_summaries():
            summary.scalar("loss", tf.constant(2.0), step=3)
            summary.initialize()
            session.run(summary.all_summary_ops())
            session.run(summary.flush())
        events = tf.train.summary_iterator(tf.gfile.Glob(folder + "/*")[0])
        return [(e.step, v.tag, v.simple_value) for e in events for v in e.summary.value]


def case_tensorflow_as_keras_imported_it():
    from keras import backend as K, optimizers

    _, total = K.control_flow_ops.while_loop(
        lambda i, _: i < 4, lambda i, s: (i + 1, s + i), [0, 0]
    )
    sums = K.functional_ops.scan(operator.add, K.tf_ops.convert_to_tensor([1, 2, 3]))
    return K.tf is tf, optimizers.tf is tf, started().run([total, sums])
