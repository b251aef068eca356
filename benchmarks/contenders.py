"""One small convolutional net on two CPU towers, trained four ways. Each gives a `Step`."""

import os
import tempfile
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit

BATCH, SIDE, CLASSES, RATE = 64, 32, 10, 0.01
WIDTHS = (16, 32, 64)  # 3 x 3 convolutions of stride 2, then one dense layer
DEVICES = ["/cpu:0", "/cpu:1"]
_rng = np.random.default_rng(0)
IMAGES = _rng.random((2048, SIDE, SIDE, 3), np.float32)
LABELS = _rng.integers(0, CLASSES, 2048).astype(np.int32)

Step = Callable[[], object]


def loss_of(x: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    for number, width in enumerate(WIDTHS):
        kernel = tf.get_variable(f"kernel{number}", [3, 3, x.shape[-1], width])
        x = tf.nn.conv2d(x, kernel, [1, 2, 2, 1], "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, tf.get_variable(f"bias{number}", [width])))
    x = tf.reshape(x, [-1, x.shape[1:].num_elements()])
    logits = x @ tf.get_variable("head", [x.shape[1], CLASSES]) + tf.get_variable("b", [CLASSES])
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def batches(size: int) -> tf.data.Dataset:
    examples = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).shuffle(len(IMAGES)).repeat()
    return examples.batch(size, drop_remainder=True).prefetch(2)


def bare() -> Step:
    with tf.Graph().as_default():
        batch = tf.data.make_one_shot_iterator(batches(BATCH)).get_next()
        optimizer, towers = tf.train.MomentumOptimizer(RATE, 0.9), []
        for device, *share in zip(DEVICES, *(tf.split(part, 2) for part in batch), strict=True):
            setter = tf.train.replica_device_setter(1, DEVICES[0], device)
            with tf.device(setter), tf.variable_scope("net", reuse=tf.AUTO_REUSE):
                towers.append(optimizer.compute_gradients(loss_of(*share)))
        train = optimizer.apply_gradients(
            [((a + b) / 2, v) for (a, v), (b, _) in zip(*towers, strict=True)]
        )
        session = tf.Session(config=tf.ConfigProto(device_count={"CPU": 2}))
        session.run(tf.global_variables_initializer())
    return lambda: session.run(train)


class Pictures(graphkit.Dataset):
    def __len__(self) -> int:
        return len(IMAGES)

    def example(self, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"images": IMAGES[index], "labels": LABELS[index]}


class BatchedPictures(Pictures):
    def whole_batch(self, indices: Sequence[int]) -> dict[str, np.ndarray]:
        return {"images": IMAGES[indices], "labels": LABELS[indices]}


class SmallNet(graphkit.Stage):
    def fields(self) -> dict[str, graphkit.Field]:
        return {"images": graphkit.Field((SIDE, SIDE, 3)), "labels": graphkit.Field((), "int32")}

    def training_data(self) -> graphkit.Splits:
        return graphkit.Splits(BatchedPictures())

    def tower(self, batch: dict[str, tf.Tensor], context: graphkit.Context) -> graphkit.TowerOutput:
        return graphkit.TowerOutput({"loss": loss_of(batch["images"], batch["labels"])})


class SmallNetByExample(SmallNet):
    def training_data(self) -> graphkit.Splits:
        return graphkit.Splits(Pictures())


def with_graphkit(stage: type[graphkit.Stage] = SmallNet) -> Step:
    """With the live display, metrics.jsonl, summaries and checkpoints, as `graphkit train` has."""
    from graphkit.cli.progress import Display

    os.environ["FORCE_COLOR"] = "1"  # draw the display although stderr is no terminal
    values = {
        "train": {"steps": 10**9, "batch_size": BATCH},
        "devices.towers": 2,
        "optimizer": {"name": "momentum", "learning_rate": RATE},
    }
    folder, display = tempfile.TemporaryDirectory(), Display()
    events = graphkit.train(stage, graphkit.Settings(values=values), folder.name)

    def step(keep_alive: object = folder) -> None:
        for event in events:
            display.show(event)
            if isinstance(event, graphkit.Stepped):
                return

    return step


def with_tensorpack() -> Step:
    tf.disable_eager_execution()
    from tensorpack.graph_builder.training import DataParallelBuilder
    from tensorpack.input_source import TFDatasetInput
    from tensorpack.tfutils.sesscreate import NewSessionCreator
    from tensorpack.tfutils.sessinit import JustCurrentSession
    from tensorpack.train import SyncMultiGPUTrainerParameterServer

    trainer = SyncMultiGPUTrainerParameterServer([0, 1], ps_device="cpu")
    builder = trainer._builder
    # Its trainers know only GPUs, so its own tower loop is given our two CPU devices instead.
    setters = [tf.train.replica_device_setter(1, DEVICES[0], device) for device in DEVICES]
    builder.call_for_each_tower = lambda tower: DataParallelBuilder.build_on_towers(
        [0, 1], tower, setters
    )
    signature = [
        tf.TensorSpec((BATCH // 2, SIDE, SIDE, 3), tf.float32, "images"),
        tf.TensorSpec((BATCH // 2,), tf.int32, "labels"),
    ]
    optimizer = tf.train.MomentumOptimizer(RATE, 0.9)
    trainer.setup_graph(signature, TFDatasetInput(batches(BATCH // 2)), loss_of, lambda: optimizer)
    trainer.setup_callbacks([], [])
    creator = NewSessionCreator(config=tf.ConfigProto(device_count={"CPU": 2}))
    trainer.initialize(creator, JustCurrentSession())
    with trainer.sess.as_default():
        trainer._callbacks.before_train()
    return trainer.run_step


def with_keras() -> Step:
    """Keras's own compiled training function, without the callbacks of `fit`."""
    import keras
    import tensorflow

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tensorflow.distribute.MirroredStrategy(DEVICES)
    with strategy.scope():
        convolutions = [keras.layers.Conv2D(w, 3, 2, "same", activation="relu") for w in WIDTHS]
        head = [keras.layers.Flatten(), keras.layers.Dense(CLASSES)]
        model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *convolutions, *head])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(RATE, 0.9), loss)
    model.fit(batches(BATCH), steps_per_epoch=2, verbose=0)
    iterator = iter(strategy.experimental_distribute_dataset(batches(BATCH)))
    return lambda: float(model.train_function(iterator)["loss"])
