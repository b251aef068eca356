"""The plug-in interface. A stage says what one tower computes; the engine does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, runtime_checkable

import numpy as np
from typing_extensions import TypeVar

from graphkit.config import Config, OptimizerOptions
from graphkit.data.dataset import (
    READ_KEY,
    WRITE_KEY,
    Arrays,
    DataReport,
    Dataset,
    Field,
    Splits,
    spread,
)
from graphkit.errors import InputError
from graphkit.formats.tables import Table
from graphkit.stage.scores import Breakdown, ScoreQuartiles, by_batch
from graphkit.tower.output import Tensors, TowerOutput

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

    from graphkit.tower.context import Context

C = TypeVar("C", bound=Config, default=Config)
D = TypeVar("D", bound=Dataset, default=Dataset)


@dataclass(frozen=True)
class Group:
    """Trainable variables that share an optimiser and a rate.

    `patterns` are shell-style and match full names. The group without patterns takes the rest.
    A `frozen` group's weights and moving statistics never change.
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
    """A model's figures beside those of a trivial predictor. None means undefined."""

    metrics: Mapping[str, float | None]
    baseline: Mapping[str, float | None] = field(default_factory=dict)
    #: A sentence or two on the protocol and on what the baseline predicts.
    protocol: str = ""
    #: A few rows of uint8 RGB pictures by caption, such as image, truth and prediction.
    pictures: Sequence[Arrays] = ()
    #: Each example's own scores; or, where there are none, how many examples there were.
    examples: Breakdown | ScoreQuartiles | int | None = field(default=None, compare=False)
    #: Further results, such as a confusion matrix. `evaluate --output` writes each as CSV.
    tables: Sequence[Table] = ()

    @property
    def spread(self) -> ScoreQuartiles | None:
        if isinstance(self.examples, Breakdown):
            return self.examples.spread()
        return ScoreQuartiles(self.examples) if isinstance(self.examples, int) else self.examples


def score_table(title: str, evaluation: Evaluation | None, headline: str | None) -> Table:
    """The headline first, then the metrics that have a baseline, then the rest."""
    metrics, baseline = (evaluation.metrics, evaluation.baseline) if evaluation else ({}, {})
    names = sorted(metrics, key=lambda name: (name != headline, name not in baseline))
    rows = [[name, metrics[name], *[baseline.get(name)] * bool(baseline)] for name in names]
    return Table(title, ["metric", "model", *["baseline"] * bool(baseline)], rows)


@runtime_checkable
class Model(Protocol):
    """A stage with weights, ready to run. `load_model` makes one."""

    @property
    def stage(self) -> Stage[Any, Any]: ...

    def run(self, signature: Signature, inputs: Arrays) -> dict[str, np.ndarray]:
        """Compute every output of `signature`."""

    def run_tower(
        self, data: Dataset, batches: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Arrays, dict[str, float], Arrays]]:
        """Run the stage's tower, not training, on each list of indices in turn.

        Yields the batch, its scalars (`loss`, each term and each metric) and the tower's
        `outputs`. Carried state starts empty and is apart from the training run's.
        """

    def load(self, weights: Arrays) -> None:
        """Replace the weights, keeping the graphs built so far."""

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
        """Return the stage class that runs `config`. It goes with `Config.class_for`."""
        return cls

    # Training

    @abstractmethod
    def fields(self) -> Mapping[str, Field]:
        """The arrays of one training example."""

    @abstractmethod
    def training_data(self) -> Splits[D]:
        """Open `config.data`, or make synthetic data when it names no path."""

    @abstractmethod
    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        """Build the model and its losses. Make variables with `get_variable` or `layers`."""

    def state_fields(self) -> Mapping[str, Field]:
        """Values that one step writes and a later step reads: recurrent state, a cache.

        Examples then also hold `READ_KEY` and `WRITE_KEY`. `context.state` has what earlier
        updates stored under the first, and `TowerOutput.state` is stored under the second.
        """
        return {}

    def groups(self) -> Sequence[Group]:
        """How the trainable variables are divided among optimisers."""
        return [Group("all")]

    def learning_rate(self, step: tf.Tensor) -> tf.Tensor:
        """The rate at an int64 step, before each group's multiplier."""
        from graphkit.schedules import learning_rate

        return learning_rate(self.config.optimizer, step, self.config.schedule_period)

    def settings_from_data(self) -> Mapping[str, Any]:
        """Settings that only the data can decide, by dotted key, such as a class count.

        A run applies and reports them, stores them in its config, and makes the stage anew.
        """
        return {}

    def check_data(self, quick: bool) -> DataReport:
        """Look for mistakes in `config.data`. `train` asks for a quick check of a few examples."""
        return DataReport()

    # Weights

    def convert_weights(self, weights: Arrays) -> Arrays:
        """Give another program's variables our names and layout. Arrays are read on access."""
        return weights

    def unfit_weights(self, weights: Arrays, stored: Mapping[str, Any] | None) -> Sequence[str]:
        """Patterns of variables that a warm start should leave out, such as another task's head.

        They stand in for an `init.exclude` of None. `stored` is the source's config, if it has one.
        """
        return ()

    def initial_weights(self) -> Arrays:
        """Values that a new run gives some variables, over those of any warm start."""
        return {}

    def starting_values(self) -> Arrays:
        """Values that stand in for some variables' initialisers. A warm start replaces them."""
        return {}

    def pretrained_weights(self, source: str) -> Arrays | None:
        """Weights for an `--init-from` that is no checkpoint, such as a name on a model hub."""
        return None

    # Outliving the model's source

    def model_file(self) -> bytes | None:
        """What a run keeps beside its checkpoints, for `use_model_file`."""
        return None

    def use_model_file(self, path: Path) -> None:
        """Called with the kept file when a run's checkpoint is loaded without `--stage`."""

    def settle_resume(self, stored: C) -> Collection[str]:
        """Refuse a resume from a run with the `stored` config, or name keys that may differ."""
        return ()

    # Using a trained model

    def evaluation_data(self) -> D:
        """What `evaluate --data` scores: `config.data`'s validation split, or all of it."""
        splits = self.training_data()
        return splits.train if splits.val is None else splits.val

    def evaluate(self, model: Model, data: D, most: int | None) -> Evaluation:
        """Score at most `most` examples. By default: the means of the tower's scalars."""
        indices, size = spread(len(data), most), self.config.train.batch_per_tower
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        scalars = (own for _, own, _ in model.run_tower(data, batches))
        means, scores = by_batch(self.best_metric, data, zip(batches, scalars, strict=True))
        return Evaluation(means, examples=scores)

    def signature(self) -> Signature | None:
        """The graph that `export-ckpt` ships, pre-processing included."""
        return None

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        """Run on the user's files and return the files written.

        Write them through `Outputs`, which creates the folder and protects the user's own.
        """
        raise InputError(f"Stage {self.config.stage} cannot predict: it defines no predict().")

    def evaluate_sequence(self, model: Model, data: D, most: int | None) -> Evaluation:
        """`evaluate --sequence`: score whole recordings."""
        raise self._takes_no_videos()

    def predict_sequence(
        self,
        model: Model,
        inputs: Sequence[Path],
        output: Path,
        intrinsics: Path | None,
        poses: Path | None,
    ) -> Sequence[Path]:
        """`predict` with `--sequence`, `--intrinsics` or `--poses`: each input is a whole video."""
        raise self._takes_no_videos()

    def _takes_no_videos(self) -> InputError:
        return InputError(
            f"Stage {self.config.stage} takes no videos, --sequence, --intrinsics or --poses. "
            "Leave those out, or use a checkpoint of a stage that works on whole videos."
        )


def example_fields(stage: Stage[Any, Any]) -> dict[str, Field]:
    """The stage's fields, and the state keys if it carries state."""
    keys = (READ_KEY, WRITE_KEY) if stage.state_fields() else ()
    return {**stage.fields(), **dict.fromkeys(keys, Field((), "int64"))}
