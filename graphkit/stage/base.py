"""The plug-in interface. A stage says what one tower computes; the engine does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, runtime_checkable

import numpy as np
from typing_extensions import TypeVar

from graphkit.config import Config, OptimizerOptions, with_settings
from graphkit.data.dataset import (
    READ_KEY,
    WRITE_KEY,
    Arrays,
    DataReport,
    Dataset,
    Field,
    Splits,
    indices_to_score,
)
from graphkit.errors import InputError
from graphkit.formats.tables import Table
from graphkit.stage.scores import Breakdown, ScoreQuartiles, by_batch
from graphkit.stage.turns import Round, Turn, plan_round
from graphkit.tower.output import Tensors, TowerOutput

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

    from graphkit.tower.context import Context

C = TypeVar("C", bound=Config, default=Config)
D = TypeVar("D", bound=Dataset, default=Dataset)


@dataclass(frozen=True)
class Group:
    """A set of trainable variables that share an optimiser and a learning rate.

    `patterns` are shell-style and match full names. The group without patterns takes the rest. A
    `frozen` group's weights and moving statistics never change.
    """

    name: str
    patterns: Sequence[str] = ()
    rate_multiplier: float = 1.0
    frozen: bool = False
    #: Another kind of optimiser. Its rate, schedule, clipping and averaging are the config's,
    #: except for those that it sets.
    optimizer: OptimizerOptions | None = None


@dataclass(frozen=True)
class Signature:
    """An inference graph: named inputs to named outputs. `Model` builds each `name` once."""

    name: str
    #: Full shape (None where any size will do) and dtype of each input.
    inputs: Mapping[str, tuple[tuple[int | None, ...], str]]
    build: Callable[[Tensors, Context], Tensors]
    #: Makes realistic inputs, on which an export is compared with its checkpoint.
    sample: Callable[[np.random.Generator], Arrays] | None = None
    #: JSON values that every exported graph carries, such as the names of its classes.
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """A model's scores beside those of a trivial baseline predictor. None means undefined."""

    metrics: Mapping[str, float | None]
    baseline: Mapping[str, float | None] = field(default_factory=dict)
    #: A sentence or two on the protocol and on what the baseline predicts.
    protocol: str = ""
    #: A few rows of uint8 RGB images by caption, such as image, truth and prediction.
    pictures: Sequence[Arrays] = ()
    #: Each example's own scores; or, where there are none, how many examples there were.
    examples: Breakdown | ScoreQuartiles | int | None = field(default=None, compare=False)
    #: Further results, such as a confusion matrix. `evaluate --output` writes each as CSV.
    tables: Sequence[Table] = ()
    #: The unit of each metric that has one, such as "m", by its name; or by a table's or column's.
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def spread(self) -> ScoreQuartiles | None:
        """The number of examples scored and the quartiles of their scores, or None if unknown."""
        if isinstance(self.examples, Breakdown):
            return self.examples.spread()
        return ScoreQuartiles(self.examples) if isinstance(self.examples, int) else self.examples


def score_table(title: str, evaluation: Evaluation | None, headline: str | None) -> Table:
    """Return a table of each metric's value and, if there is one, the baseline's.

    The `headline` metric comes first, then the metrics that have a baseline, then the rest. The
    table has no rows if `evaluation` is None.
    """
    metrics, baseline = (evaluation.metrics, evaluation.baseline) if evaluation else ({}, {})
    names = sorted(metrics, key=lambda name: (name != headline, name not in baseline))
    if not baseline:
        return Table(title, ["metric", "model"], [[name, metrics[name]] for name in names])
    rows = [[name, metrics[name], baseline.get(name)] for name in names]
    return Table(title, ["metric", "model", "baseline"], rows)


@runtime_checkable
class Model(Protocol):
    """A stage with weights, ready to run. `load_model` makes one."""

    @property
    def stage(self) -> Stage[Any, Any]: ...

    def run(self, signature: Signature, inputs: Arrays) -> dict[str, np.ndarray]:
        """Feed `inputs`, by name, and return every output of `signature`, by name.

        `inputs` needs an array for each of `signature.inputs`, with the shape declared there.
        """

    def run_tower(
        self, data: Dataset, batches: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Arrays, dict[str, float], Arrays]]:
        """Run the stage's tower in inference mode on each batch of `data`, in order.

        Each of `batches` is a list of example indices. For each, it yields the batch's `[B, ...]`
        arrays by field name, its scalars (`loss`, each loss term and each metric) and the tower's
        `outputs` by name. Carried state starts empty and is separate from the training run's.
        """

    def load(self, weights: Arrays) -> None:
        """Replace the weights with `weights`, by variable name, keeping the graphs built so far."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: type | None, error: BaseException | None, trace: Any) -> None: ...


class Stage(ABC, Generic[C, D]):
    """One trainable model. Only `fields`, `training_data` and `tower` are required.

    The parameters are the types of its config and of its data sets: `Stage[MyConfig, MyDataset]`.

    A stage never touches devices, optimisers, savers or a `Session`. Only the methods that deal
    with data may read it: `inspect-graph` builds the towers without any.
    """

    config_class: ClassVar[type[Config]] = Config
    #: The validation metric that picks the best checkpoint, and which way is better.
    best_metric: str = "loss"
    higher_is_better: bool = False

    def __init__(self, config: C) -> None:
        self.config = config

    @classmethod
    def class_for(cls, config: Config) -> type[Stage[Any, Any]]:
        """Return the stage class that runs `config`. Override it with `Config.class_for`."""
        return cls

    # Training

    @abstractmethod
    def fields(self) -> Mapping[str, Field]:
        """Return the shape and dtype of each array of one training example, by name."""

    @abstractmethod
    def training_data(self) -> Splits[D]:
        """Open `config.data`, or make synthetic data when it names no path."""

    @abstractmethod
    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        """Build the model and its losses on one tower's share of the batch.

        `batch` has a `[B, ...]` tensor for each of `fields`. Make variables with `get_variable` or
        `layers`.
        """

    def state_fields(self) -> Mapping[str, Field]:
        """Return the shape and dtype of each value that one step writes and a later step reads.

        Recurrent state and caches are examples. With any such field, each example also holds the
        keys `READ_KEY` and `WRITE_KEY`. `context.state` has what earlier updates stored under the
        first, and `TowerOutput.state` is stored under the second.
        """
        return {}

    def groups(self) -> Sequence[Group]:
        """Return the groups into which the trainable variables are divided among optimisers."""
        return [Group("all")]

    def turns(self) -> Sequence[Turn]:
        """Return the turns of one step, in order. A GAN has one for each of its networks.

        With several, `tower` is called once for each, and `context.turn` says which it is for.
        """
        return [Turn("all")]

    def learning_rate(self, step: tf.Tensor) -> tf.Tensor:
        """Return the learning rate at an int64 `step`, before each group's multiplier.

        Both `step` and the result are scalar tensors.
        """
        from graphkit.schedules import learning_rate

        return learning_rate(self.config.optimizer, step, self.config.schedule_period)

    def settings_from_data(self) -> Mapping[str, Any]:
        """Return the settings that only the data can decide, such as a class count, by dotted key.

        A run applies and reports them, stores them in its config, and creates the stage again.
        """
        return {}

    def check_data(self, quick: bool) -> DataReport:
        """Return a report of the mistakes in `config.data`.

        With `quick`, as `train` asks, check only a few examples.
        """
        return DataReport()

    # Weights

    def convert_weights(self, weights: Arrays) -> Arrays:
        """Return another program's `weights` with this stage's variable names and layout.

        Each array of `weights` is read from disk when it is accessed.
        """
        return weights

    def unfit_weights(self, weights: Arrays, stored: Mapping[str, Any] | None) -> Sequence[str]:
        """Return name patterns of the variables that a warm start from `weights` should not load.

        Another task's head is an example. The patterns are shell-style, match whole names, and must
        each match a variable. They apply when `init.exclude` is None. `weights` are by variable
        name, and `stored` is the nested config that they were trained with, if they have one.
        """
        return ()

    def initial_weights(self) -> Arrays:
        """Return values, by variable name, that a new run sets even after a warm start."""
        return {}

    def starting_values(self) -> Arrays:
        """Return values, by variable name, to use instead of the initialisers.

        A warm start overrides them.
        """
        return {}

    def pretrained_weights(self, source: str) -> Arrays | None:
        """Return the weights for an `--init-from` such as a name on a model hub.

        They are keyed by this stage's variable names. None means that `source` is to be opened as a
        checkpoint.
        """
        return None

    # Using checkpoints without the model's source

    def model_file(self) -> bytes | None:
        """Return a description of the model for a run to store beside its checkpoints, or None.

        `use_model_file` gets it back, so that the checkpoints work without the model's source.
        """
        return None

    def use_model_file(self, path: Path) -> None:
        """Take the model from `path`, the stored result of `model_file`.

        It is called when a run's checkpoint is loaded without `--stage`.
        """

    def settle_resume(self, stored: C) -> Collection[str]:
        """Return the extra dotted keys that may differ from `stored`, the resumed run's config.

        Raise `InputError` to refuse the resume.
        """
        return ()

    # Using a trained model

    def with_changes(self, settings: Mapping[str, Any]) -> Self:
        """Return a stage like this one with other `settings`, by dotted key, such as other data."""
        return type(self)(with_settings(self.config, settings))

    def evaluation_data(self) -> D:
        """Return what `evaluate --data` scores: the validation split, or else all of the data."""
        splits = self.training_data()
        return splits.train if splits.val is None else splits.val

    def without_trained(self, data: D, trained: D) -> tuple[D | None, Sequence[str]]:
        """Return what is left of `data` without the examples of `trained`, and the others' names.

        `data` is from `evaluation_data`, and `trained` is the run's training set. The first result
        is None if nothing is left. Without this method, only the run's whole data is recognised.
        """
        return data, ()

    def evaluate(self, model: Model, data: D, most: int | None) -> Evaluation:
        """Score at most `most` examples of `data`, or all of them if it is None.

        By default, the metrics are the means of the tower's scalars.
        """
        indices = indices_to_score(len(data), most, self.config.validation)
        size = self.config.train.batch_per_tower
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        scalars = (own for _, own, _ in model.run_tower(data, batches))
        means, scores = by_batch(self.best_metric, data, zip(batches, scalars, strict=True))
        return Evaluation(means, examples=scores)

    def signature(self) -> Signature | None:
        """Return the inference graph for `export-ckpt`, pre-processing included, or None."""
        return None

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        """Run `model` on the user's `inputs`, and return the files written in the folder `output`.

        Write them through `Outputs`, which creates the folder and protects the user's own files.
        `iterations` is the number of refinement rounds, or None for the stage's default.
        """
        raise InputError(f"Stage {self.config.stage} cannot predict: it defines no predict().")

    def evaluate_sequence(self, model: Model, data: D, most: int | None) -> Evaluation:
        """Score whole recordings instead of clips, for `evaluate --sequence`.

        `most` limits the number of frames scored in each recording; None means all.
        """
        raise self._takes_no_videos()

    def predict_sequence(
        self,
        model: Model,
        inputs: Sequence[Path],
        output: Path,
        intrinsics: Path | None,
        poses: Path | None,
    ) -> Sequence[Path]:
        """Like `predict`, but treat each input as a whole video.

        It is called for `--sequence`, `--intrinsics` or `--poses`. The last two are the user's
        paths, or None. `intrinsics` is a text file of fx, fy, cx, cy in pixels, or of a camera
        matrix. `poses` has a camera-to-world pose on each line, as a TUM row or a row-major 3x4 or
        4x4 matrix. Either may also be a COLMAP model's folder, a transforms.json or an
        odometry.csv.

        To take `--mask` or `--export` as well, add the keyword parameter `mask: Path | None = None`
        or `export: Sequence[str] = ()`, which gets the names unchecked. Each is passed only when
        the user gives it, and is refused for a stage that lacks the parameter.
        """
        raise self._takes_no_videos()

    def _takes_no_videos(self) -> InputError:
        return InputError(
            f"Stage {self.config.stage} takes no videos, --sequence, --intrinsics or --poses. "
            "Leave those out, or use a checkpoint of a stage that works on whole videos."
        )


def example_fields(stage: Stage[Any, Any]) -> dict[str, Field]:
    """Return the stage's fields, plus `READ_KEY` and `WRITE_KEY` if it carries state."""
    keys = (READ_KEY, WRITE_KEY) if stage.state_fields() else ()
    return {**stage.fields(), **dict.fromkeys(keys, Field((), "int64"))}


def round_of(stage: Stage[Any, Any]) -> Round:
    """Return what one step of the stage consists of, given its turns and `optimizer.turns`."""
    return plan_round(stage.turns(), stage.config.optimizer.turns)
