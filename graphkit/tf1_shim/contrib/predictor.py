"""`tf.contrib.predictor`: a SavedModel or an Estimator as a function of NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


class Predictor:
    """Maps a dict of inputs to a dict of outputs. The constructor takes tensors' names by key."""

    def __init__(self, session: Any, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self.session, self.graph = session, session.graph
        self.feed_tensors, self.fetch_tensors = (
            {key: self.graph.get_tensor_by_name(name) for key, name in names.items()}
            for names in (inputs, outputs)
        )

    def __call__(self, input_dict: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := sorted(input_dict.keys() - self.feed_tensors.keys()):
            raise ValueError(f"The model takes {sorted(self.feed_tensors)}, but got {unknown}.")
        feeds = {self.feed_tensors[key]: fed for key, fed in input_dict.items() if fed is not None}
        return self.session.run(self.fetch_tensors, feeds)


def from_saved_model(
    export_dir: Any,
    signature_def_key: str | None = None,
    signature_def: Any = None,
    input_names: Mapping[str, str] | None = None,
    output_names: Mapping[str, str] | None = None,
    tags: str | None = None,
    graph: tf.Graph | None = None,
    config: tf.ConfigProto | None = None,
) -> Predictor:
    """Load a SavedModel. `tags` are separated by commas."""
    choices = [each for each in (signature_def_key, signature_def, input_names) if each is not None]
    if len(choices) > 1 or (input_names is None) != (output_names is None):
        raise ValueError(
            "Give only one of signature_def_key, signature_def, and input_names with output_names."
        )
    with (graph or tf.Graph()).as_default():
        session = tf.Session(config=config)
        wanted = [tag.strip() for tag in (tags or tf.saved_model.SERVING).split(",")]
        signatures = tf.saved_model.loader.load(session, wanted, export_dir).signature_def
    if input_names is not None and output_names is not None:
        return Predictor(session, input_names, output_names)
    if signature_def is None:
        signature_def = _chosen(signatures, signature_def_key)
    return _of_signature(session, signature_def)


def from_estimator(
    estimator: Any,
    serving_input_receiver_fn: Any,
    output_key: str | None = None,
    graph: tf.Graph | None = None,
    config: tf.ConfigProto | None = None,
) -> Predictor:
    """Build an Estimator's graph for prediction, and restore its latest checkpoint."""
    with (graph or tf.Graph()).as_default():
        receiver = serving_input_receiver_fn()
        spec = estimator.model_fn(receiver.features, None, "infer", estimator.config)
        output = _chosen(spec.export_outputs, output_key)
        signature = output.as_signature_def(receiver.receiver_tensors)
        creator = tf.train.ChiefSessionCreator(config=config, checkpoint_dir=estimator.model_dir)
        return _of_signature(tf.train.MonitoredSession(creator), signature)


def _chosen(signatures: Mapping[str, Any], key: str | None) -> Any:
    """Return the signature `key`, which `tf.contrib.learn` exported with a prefix."""
    key = key or _DEFAULT
    for name in (key, f"default_input_alternative:{key}"):
        if name in signatures:
            return signatures[name]
    raise ValueError(f"The model has no signature {key!r}. It has {sorted(signatures)}.")


def _of_signature(session: Any, signature: Any) -> Predictor:
    sides = (signature.inputs, signature.outputs)
    return Predictor(session, *({key: info.name for key, info in side.items()} for side in sides))


def stand_in() -> Overlay:
    return package(
        "predictor",
        Predictor=Predictor,
        from_estimator=from_estimator,
        from_saved_model=from_saved_model,
        inner=["predictor", "predictor_factories"],
    )
