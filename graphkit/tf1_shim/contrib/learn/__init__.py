"""`tf.contrib.learn`: its modes and its helpers for data. Its estimators are not provided."""

from graphkit.tf1_shim.contrib._packages import GONE, package
from graphkit.tf1_shim.contrib.learn import mnist, tables, text
from graphkit.tf1_shim.overlay import Overlay

_LACKING = (
    "is gone from TensorFlow, and graphkit has no stand-in. The estimators, experiments and "
    "monitors of tf.contrib.learn have successors in tf.estimator, which works."
)


class ModeKeys:
    """The modes of a `model_fn`. `INFER` equals `tf.estimator.ModeKeys.PREDICT`."""

    TRAIN, EVAL, INFER = "train", "eval", "infer"

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in (cls.TRAIN, cls.EVAL, cls.INFER):
            raise ValueError(f"The mode must be 'train', 'eval' or 'infer', but got {key!r}.")


def stand_in() -> Overlay:
    datasets = Overlay(
        "tf.contrib.learn.datasets",
        base=tables,
        mnist=mnist,
        load_dataset=mnist.load_dataset,
        lacking=GONE,
    )
    learn = package(
        "learn",
        ModeKeys=ModeKeys,
        datasets=datasets,
        preprocessing=package("learn.preprocessing", text, inner=text.OLD_FILES),
        inner=["python.learn.estimators.model_fn"],
    )
    vars(learn)["_lacking"] = _LACKING
    return learn
