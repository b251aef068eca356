"""A whole program for standalone Keras, which writes what each `case_NAME` returns to a JSON file.

To record it, run it in its folder with the Python 3.7 that `tests/fixtures/README.md` describes:

    python standalone.py standalone.json

Weights are never set by hand, since NumPy's seed fixes them. Keras 2.2.4 reads its count of steps
and its penalties in a race with the updates, so record several times and keep the usual result.
"""

import json
import pickle
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from keras import backend as K, callbacks, layers, optimizers
from keras.engine import saving
from keras.engine.topology import Layer
from keras.layers.merge import _Merge
from keras.legacy import interfaces
from keras.models import Model, Sequential, load_model, model_from_json
from keras.wrappers.scikit_learn import KerasClassifier

FOLDER = Path(tempfile.mkdtemp())
RANDOM = np.random.RandomState(0)
X, PICTURES = RANDOM.randn(10, 3), RANDOM.randn(10, 4, 4, 2)
CLASSES = np.arange(10) % 3
Y = keras.utils.np_utils.to_categorical(CLASSES)


def summary(model):
    return {w.name: np.abs(K.get_value(w)).sum() for w in model.weights}


def classifier(optimizer="sgd"):
    model = Sequential([layers.Dense(3, input_dim=3, activation="softmax")])
    model.compile(optimizer, "categorical_crossentropy", ["accuracy"])
    return model


def case_fit_with_keras_1_arguments_and_callbacks():
    model = Sequential()
    penalty = keras.regularizers.l2(0.1)
    model.add(layers.Convolution2D(2, 3, 2, border_mode="same", input_shape=(4, 4, 2)))
    model.add(layers.BatchNormalization(mode=0))
    model.add(layers.Flatten())
    model.add(layers.Dropout(p=0.3))
    model.add(layers.Dense(output_dim=3, init="he_normal", W_regularizer=penalty))
    model.add(layers.Activation("softmax"))
    model.compile(optimizers.SGD(0.1, 0.9, clipnorm=1), "categorical_crossentropy", ["acc", "mae"])
    batches = []
    listeners = [
        callbacks.ModelCheckpoint(str(FOLDER / "at{epoch}-{val_acc:.1f}"), period=2),
        callbacks.LearningRateScheduler(lambda epoch: 0.1 / (epoch + 1)),
        callbacks.LambdaCallback(on_batch_end=lambda _, logs: batches.append(logs["acc"])),
        callbacks.TensorBoard(str(FOLDER / "log"), write_graph=False),
    ]
    options = {
        "validation_split": 0.3,
        "class_weight": {0: 0.5, 1: 1, 2: 3},
        "callbacks": listeners,
    }
    history = model.fit(PICTURES, Y, batch_size=3, nb_epoch=3, **options).history
    (events,) = (FOLDER / "log").iterdir()
    tags = {v.tag for e in tf.train.summary_iterator(str(events)) for v in e.summary.value}
    files = [file.name for file in FOLDER.glob("at*")]
    return history, batches, files, sorted(tags), summary(model), model.predict_classes(PICTURES)


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]


def case_generators():
    def endless():
        while True:
            yield [X[:4], Y[:4]]

    model, stop = classifier("rmsprop"), callbacks.EarlyStopping("val_acc", patience=1)
    first = model.fit_generator(
        endless(), 2, 5, callbacks=[stop], validation_data=Batches()
    ).history
    options = {"workers": 2, "use_multiprocessing": True, "shuffle": False, "verbose": 2}
    second = model.fit_generator(Batches(), validation_data=(X, Y), **options).history
    return (
        first,
        second,
        model.evaluate_generator(Batches()),
        model.predict_generator(Batches())[-1],
    )


class Sign(optimizers.Optimizer):
    @interfaces.legacy_get_updates_support
    def get_updates(self, loss, params):
        gradients = self.get_gradients(loss, params)
        return [(p, p - 0.1 * K.sign(g)) for p, g in zip(params, gradients)]


def case_optimizers():
    found = {}
    for name in ["adam", "adagrad", "adadelta", "nadam", "decay", "own", "tf"]:
        special = {
            "decay": lambda: optimizers.SGD(lr=0.5, decay=0.5),
            "own": Sign,
            "tf": lambda: tf.train.MomentumOptimizer(0.1, 0.5),
        }
        model = classifier(special[name]() if name in special else name)
        found[name] = [model.train_on_batch(X, Y)[0] for _ in range(3)]
    return found


class Mix(_Merge):
    def _merge_function(self, inputs):
        return 0.25 * inputs[0] + 0.75 * inputs[1]


def case_adversaries():
    critic = Sequential([layers.Dense(2, input_shape=(3,)), layers.BatchNormalization()])
    critic.add(layers.Dense(1, activation="sigmoid", activity_regularizer="l1"))
    critic.compile("sgd", "binary_crossentropy", ["accuracy"])
    critic.trainable = False
    noise = layers.Input((3,))
    fake = Mix()([noise, layers.BatchNormalization()(layers.Dense(3)(noise))])
    both = Model(input=noise, output=[critic(fake), fake])
    both.compile("sgd", ["binary_crossentropy", "mse"], loss_weights=[1, 0.5])
    steps = [
        [critic.train_on_batch(100 * X, CLASSES % 2), both.train_on_batch(X, [np.ones(10), Y])]
        for _ in range(2)
    ]
    return steps, both.metrics_names, [layer.name for layer in both.layers], summary(both)


class Project(Layer):
    def __init__(self, units, **named):
        self.units = units
        super().__init__(**named)

    def build(self, input_shape):
        self.seen = input_shape
        self.kernel = self.add_weight((input_shape[-1], self.units), initializer="normal", name="k")
        self.fixed, self.shift = K.variable(2.0), K.zeros((self.units,), name="shift")
        self.trainable_weights.append(self.shift)
        self.total = K.zeros((), name="total")
        self.non_trainable_weights = [self.total]

    def call(self, x):
        self.add_update([(self.total, self.total + K.mean(x))], x)
        y = K.dot(x, self.kernel) * self.fixed + self.shift
        return tf.placeholder_with_default(y, None) * y

    def compute_output_shape(self, input_shape):
        return (*input_shape[:-1], self.units)


def case_custom_layer_with_losses_added_by_hand():
    x, layer = layers.Input((3,), name="x"), Project(2)
    hidden = layer(x)
    anchors = layers.Lambda(lambda _: tf.Variable(np.float32([1, 2])))(x)
    y = layers.Dense(2)(hidden)
    error = layers.Lambda(lambda pair: K.mean(K.square(pair[0] - pair[1])), name="e")([y, anchors])
    model = Model(x, [y, error])
    model._losses = []
    model.add_loss(tf.reduce_mean(error, keepdims=True))
    model.compile(tf.train.GradientDescentOptimizer(0.01), [None, None])
    model.metrics_names.append("twice")
    model.metrics_tensors.append(2 * error)
    history = model.fit_generator(iter(lambda: ([X], []), None), 2, workers=0).history
    slope = K.function([x, K.learning_phase()], K.gradients(error, x))([X[:1].tolist(), 0])
    layer.name = "renamed"
    shapes = layer.seen, hidden._keras_shape, model.layers[0].output_shape
    return history, slope, shapes, summary(model), model.get_layer("renamed").name


def case_masked_sequences():
    model = Sequential([layers.Embedding(4, 2, mask_zero=True, input_length=3)])
    model.add(layers.Bidirectional(layers.LSTM(2, return_sequences=True)))
    model.add(layers.TimeDistributed(layers.Dense(4, activation="softmax")))
    model.compile("sgd", "sparse_categorical_crossentropy", sample_weight_mode="temporal")
    words = np.array([[1, 2, 0], [3, 0, 0]])
    weights = np.array([[1, 0, 2], [3, 1, 1]])
    return [model.train_on_batch(words, words[..., None], weights) for _ in "12"], summary(model)


def case_stateful_layer_in_another_thread():
    model = Sequential([layers.GRU(2, stateful=True, batch_input_shape=(1, 1, 3))])
    found = [model.predict(X[:1, None])]
    thread = threading.Thread(target=lambda: found.append(model.predict(X[:1, None])))
    thread.start()
    thread.join()
    model.reset_states()
    return found, model.predict(X[:1, None])


def case_model_without_an_input_shape():
    model = Sequential([layers.Dense(3)])
    model.compile("sgd", "mse")
    return model.fit(X, Y, verbose=0).history, model.evaluate(X, Y)


def case_files():
    model, file = classifier(optimizers.SGD(momentum=0.9)), str(FOLDER / "model.ckpt")
    model.train_on_batch(X, Y)
    model.save(file)
    copies = [load_model(file), pickle.loads(pickle.dumps(model)), model]
    losses = [[each.train_on_batch(X, Y)[0] for _ in range(2)] for each in copies]
    again = model_from_json(model.to_json())
    with h5py.File(file, "r") as opened:
        saving.load_weights_from_hdf5_group_by_name(opened["model_weights"], again.layers)
        names = opened["model_weights/dense_1"].attrs["weight_names"]
        groups = sorted(opened), sorted(opened["model_weights"]), names.dtype.kind
    tf.train.Saver().save(K.get_session(), str(FOLDER / "saver"))
    return losses, groups, summary(again), json.loads(model.to_json())


def case_popped_layers():
    x = layers.Input((3,))
    model = Model(x, layers.Dense(1)(layers.Dense(2)(x)))
    model.layers.pop()
    return model.layers[-1].output_shape, len(model.weights), type(model).__name__


def case_scikit_learn_and_augmentation():
    estimator = KerasClassifier(classifier, optimizer="rmsprop", batch_size=5, verbose=0)
    estimator.fit(X, CLASSES + 5)
    shifter = keras.preprocessing.image.ImageDataGenerator(width_shift_range=0.5)
    picture = shifter.random_transform(PICTURES[0])[..., 0]
    return estimator.predict(X), estimator.score(X, CLASSES + 5), picture


def plain(value):
    return np.round(np.float64(value), 6).tolist()


def main(output, *names):
    lines = []
    for name, case in list(globals().items()):
        if name.startswith("case_") and (not names or name[5:] in names):
            K.clear_session()
            np.random.seed(1)
            try:
                result = json.dumps(case(), default=plain)
            except Exception:
                result = json.dumps(traceback.format_exc())
            lines.append(f'"{name[5:]}": {result}')
    Path(output).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
