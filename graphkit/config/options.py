"""The settings that every stage has. A stage adds its own by subclassing `Config`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from graphkit.config.limits import (
    MAX_STEP,
    Batch,
    MicroBatches,
    Steps,
    StepsOrZero,
    Threads,
    Towers,
)

Fraction = Annotated[float, Field(ge=0, le=1)]

#: The keys that only some kinds of schedule or optimiser read, by kind.
_SCHEDULE_KEYS = {
    "exponential": ("every", "every_fraction", "factor"),
    "polynomial": ("every", "every_fraction", "power", "end_rate"),
    "piecewise": ("rates",),
}
_OPTIMIZER_KEYS = {
    "momentum": ("momentum",),
    "rmsprop": ("momentum", "decay", "epsilon"),
    "adam": ("beta1", "beta2", "epsilon"),
    "adadelta": ("decay", "epsilon"),
    "adagrad": ("initial_accumulator",),
    "ftrl": ("initial_accumulator", "rate_power", "l1", "l2"),
}


def _unused_keys(keys: Mapping[str, tuple[str, ...]], kind: str, reason: str) -> dict[str, str]:
    """Map each key that only other kinds than `kind` read to `reason`. `keys` is by kind."""
    return {key: reason for own in keys.values() for key in own if key not in keys.get(kind, ())}


def _host_and_port(address: str) -> str:
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise ValueError("should be HOST:PORT, such as node1:2222")
    return address


Address = Annotated[str, AfterValidator(_host_and_port)]


def split_turn(entry: str) -> tuple[str, int]:
    """Return the name and the repeats in an entry of `optimizer.turns`, such as "critic*5"."""
    match = re.fullmatch(r"([^*\s]+)(?:\s*\*\s*([1-9][0-9]{0,2}))?", entry)
    if not match:
        raise ValueError("should be a turn's name, or NAME*N for 1 to 999 turns in a row")
    return match[1], int(match[2] or 1)


TurnEntry = Annotated[str, AfterValidator(lambda entry: split_turn(entry) and entry)]


class Options(BaseModel):
    """A frozen section of settings that refuses unknown keys.

    Values arrive from YAML as text and are converted by the declared type. A validator reports
    a mistake by raising `ValueError`; the key and its source are added for it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_section(cls, given: Any) -> Any:
        """Return an empty section if `given` is None.

        Every other value is returned as it is. A heading whose keys are all commented out reads as
        null.
        """
        return {} if given is None else given


class DataOptions(Options):
    """Where the examples are. No path means the stage's built-in synthetic data."""

    paths: tuple[Path, ...] = ()
    val_paths: tuple[Path, ...] = ()
    #: Data without a validation split has blocks of about this many examples held out, or with
    #: "tail" one block at its end. A run chooses a length, and keeps it.
    split_block: PositiveInt | Literal["tail"] | None = None
    #: The field whose classes are each split on their own, or "none". A run chooses, and keeps it.
    split_by: str | None = None


class PictureOptions(DataOptions):
    """The data of a stage whose user can say which pictures are read, and how."""

    #: These keys' entries for `Config.settled_keys`.
    settled_keys: ClassVar[Mapping[str, Any]] = {
        "data.levels": None,
        "data.listing": "shallow",
        "data.transparency": "ignore",
    }

    #: The stored values that are black and white, in pictures of more than 8 bits.
    levels: tuple[float, float] | None = None
    #: Whether transparent parts are blended onto a plain ground, or alpha is dropped.
    transparency: Literal["blend", "ignore"] = "blend"
    #: "shallow" reads only the pictures directly in a folder, and only in the commonest formats.
    listing: Literal["deep", "shallow"] = "deep"

    @model_validator(mode="after")
    def _levels_rise(self) -> Self:
        if self.levels and not self.levels[0] < self.levels[1]:
            raise ValueError("data.levels should be [black, white], with black the smaller")
        return self


class TrainOptions(Options):
    """The run's length and batch.

    A step is one update, from `batch_size` x `accumulate` examples.
    """

    steps: Steps = 1000
    batch_per_tower: Batch = 1
    batch_size: Batch | None = None  # over all towers; replaces `batch_per_tower`
    accumulate: MicroBatches = 1
    max_nonfinite: PositiveInt = 10  # skipped updates in a row that stop the run


class ScheduleOptions(Options):
    """The learning-rate schedule. Its period is `every` steps, or a fraction of `train.steps`."""

    kind: Literal["fixed", "exponential", "polynomial", "piecewise"] = "fixed"
    every: Steps | None = None
    every_fraction: PositiveFloat = 1.0
    factor: PositiveFloat = 0.1  # exponential: applied once per whole period
    power: PositiveFloat = 1.0  # polynomial: reaches `end_rate` after one period
    end_rate: NonNegativeFloat = 0.0
    rates: dict[Steps, NonNegativeFloat] = {}  # piecewise: the rate from each step on
    warmup_steps: StepsOrZero = 0

    def period(self, steps: int) -> int:
        """Return the period in steps, for a run of `steps` steps."""
        return self.every or max(1, int(min(self.every_fraction * steps, MAX_STEP)))

    def idle_settings(self) -> dict[str, str]:
        """Return the keys that this schedule does not read, each with the reason."""
        unused: dict[str, str] = {}
        if self.every:
            unused["every_fraction"] = "optimizer.schedule.every gives the period"
        return unused | _unused_keys(
            _SCHEDULE_KEYS, self.kind, f"the schedule's kind is {self.kind}"
        )


class OptimizerOptions(Options):
    """The choice and settings of a TensorFlow 1 optimiser. Each kind reads only its own keys."""

    name: Literal["sgd", "momentum", "rmsprop", "adam", "adadelta", "adagrad", "ftrl"] = "adam"
    learning_rate: NonNegativeFloat = 1e-3
    schedule: ScheduleOptions = ScheduleOptions()
    momentum: Fraction | None = None  # default: 0.9 for momentum, 0 for rmsprop
    decay: Fraction | None = None  # default: 0.9 for rmsprop, 0.95 for adadelta
    epsilon: PositiveFloat | None = None  # default: 1e-10 rmsprop, 1e-8 adam, 1e-6 adadelta
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    initial_accumulator: PositiveFloat = 0.1  # adagrad, ftrl
    rate_power: Annotated[float, Field(le=0)] = -0.5  # ftrl
    l1: NonNegativeFloat = 0.0  # ftrl
    l2: NonNegativeFloat = 0.0  # ftrl
    clip_value: PositiveFloat | None = None
    clip_norm: PositiveFloat | None = None
    average_decay: Fraction | None = None  # keeps a moving average of the weights
    freeze: tuple[str, ...] = ()  # shell-style patterns over full variable names
    turns: tuple[TurnEntry, ...] = ()  # the order of several optimisers; default: the stage's

    def idle_settings(self) -> dict[str, str]:
        """Return the keys that this optimiser and its schedule ignore, each with the reason."""
        schedule = {f"schedule.{key}": why for key, why in self.schedule.idle_settings().items()}
        return _unused_keys(_OPTIMIZER_KEYS, self.name, f"the optimiser is {self.name}") | schedule


class InitOptions(Options):
    """Where a new run's weights come from."""

    source: str | None = None  # a checkpoint, or "none" to skip the earlier stage
    #: Patterns of variables that keep their initial values. None leaves that to the stage.
    exclude: tuple[str, ...] | None = ()


class DeviceOptions(Options):
    """Where and how the graph runs.

    Without `gpus` or `towers` there is one tower, on a GPU if there is one.
    """

    gpus: Towers | None = None
    towers: Towers | None = None  # on logical CPU devices
    threads: Threads | None = None  # per op; default: every core
    memory_gb: PositiveFloat | None = None  # of the host, for `--batch-size auto`; default: free
    variables: Literal["shared", "replicated"] | None = None  # default: see `replicated`
    sync_batch_norm: bool = False
    deterministic: bool = False
    recompute: bool = False
    xla: bool = False
    precision: Literal["float32", "mixed"] = "float32"
    workers: tuple[Address, ...] = ()  # a cluster's tasks; the first is the training process
    parameter_tasks: PositiveInt = 1  # the first this many tasks hold the variables
    timeout_seconds: PositiveFloat = 300.0  # for a step in a cluster; longer than the first step
    wait_seconds: PositiveFloat = 1800.0  # for a lost task to come back

    @model_validator(mode="after")
    def _one_kind_of_tower(self) -> Self:
        if self.gpus and self.towers:
            raise ValueError("give --num-gpus or --towers (logical CPU devices), not both")
        if len(set(self.workers)) < len(self.workers):
            raise ValueError(f"--workers names an address twice: {','.join(self.workers)}")
        if self.parameter_tasks > self.task_count:
            raise ValueError(f"{self.parameter_tasks} parameter tasks need as many --workers")
        if self.parameter_tasks > 1 and self.variables == "replicated":
            raise ValueError("parameter tasks hold shared variables; use --variables shared")
        return self

    @property
    def replicated(self) -> bool:
        """Whether each of several towers has its own copy of the variables."""
        if self.variables is None and self.parameter_tasks == 1:
            return self.tower_count > 1 and bool(self.gpus or self.workers)
        return self.tower_count > 1 and self.variables == "replicated"

    @property
    def task_count(self) -> int:
        """The number of processes in the cluster, or 1 without one."""
        return len(self.workers) or 1

    @property
    def tower_count(self) -> int:
        """The number of towers over all tasks."""
        return (self.gpus or self.towers or 1) * self.task_count


class InputOptions(Options):
    """The input pipeline. Both modes deliver the same examples in the same order."""

    mode: Literal["tf.data", "queue"] = "tf.data"
    workers: Threads | None = None  # loaders; default: one per core, at most 16
    processes: bool = False  # load in forked processes, for readers that the GIL slows down
    on_workers: bool = True  # each task of a cluster loads its own share, if all have the data
    cache: Path | None = None  # a folder for decoded frames, in stages that keep any


class SummaryOptions(Options):
    """How often each kind of summary is written, in steps. 0 turns a kind off."""

    log_every: PositiveInt = 10  # metrics.jsonl and scalar summaries
    images_every: StepsOrZero = 100
    histograms_every: NonNegativeInt = 0
    trace_every: NonNegativeInt = 0
    profile: bool = False  # trace one early step and report the costliest scopes


class ValidationOptions(Options):
    every: NonNegativeInt = 1000  # 0: only after the last step
    examples: PositiveInt | None = None  # at most this many during training
    sample: Literal["representative", "even"] = "representative"  # how `examples` are chosen
    patience: PositiveInt | None = None  # validations without a new best that end the run


class CheckpointOptions(Options):
    every: PositiveInt = 1000
    keep: PositiveInt | Literal["all"] = 5  # the best one is kept as well


class Config(Options):
    """All settings of one run."""

    #: Folder of `<preset>.yaml` files; without one, the only preset is `small`: the defaults.
    presets: ClassVar[Path | None] = None
    #: The stage's own defaults for the sections below, nested as in a YAML file.
    defaults: ClassVar[Mapping[str, Any]] = {}
    #: The stage that is trained first to give this one its starting weights.
    starts_from: ClassVar[str | None] = None
    #: The dotted keys that `--size HxW` sets.
    size_keys: ClassVar[tuple[str, str] | None] = None
    #: Keys and sections that change the updates, but that a resume may give new values.
    changeable_on_resume: ClassVar[tuple[str, ...]] = (
        *("optimizer.learning_rate", "optimizer.schedule"),
        *("optimizer.clip_value", "optimizer.clip_norm"),
    )

    #: Keys that hold a learning rate, or a table of them. They scale with the learning rate.
    schedule_rates: ClassVar[tuple[str, ...]] = (
        "optimizer.schedule.end_rate",
        "optimizer.schedule.rates",
    )
    #: Keys that a run keeps for good, each with its value in runs begun before the key existed.
    settled_keys: ClassVar[Mapping[str, Any]] = {
        "data.split_block": "tail",
        "data.split_by": None,
        "validation.sample": "even",
    }
    #: Keys that apply to one command only, each with the value that a run stores instead.
    for_one_command: ClassVar[Mapping[str, Any]] = {}
    #: Keys and sections that belong to a related config class, each with the reason why they have
    #: no effect here. They are dropped with a warning, so that both can share presets and files.
    ignored_keys: ClassVar[Mapping[str, str]] = {}

    stage: str
    preset: str = "small"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: DataOptions = DataOptions()
    train: TrainOptions = TrainOptions()
    optimizer: OptimizerOptions = OptimizerOptions()
    init: InitOptions = InitOptions()
    devices: DeviceOptions = DeviceOptions()
    input: InputOptions = InputOptions()
    summaries: SummaryOptions = SummaryOptions()
    validation: ValidationOptions = ValidationOptions()
    checkpoints: CheckpointOptions = CheckpointOptions()

    @classmethod
    def translate(cls, settings: dict[str, Any], path: Path) -> dict[str, Any]:
        """Return the `settings` of the file `path`, converted from another program's config format.

        Scalars are still text. By default, nothing is changed. Both `settings` and the result are
        nested dictionaries.
        """
        return settings

    @classmethod
    def class_for(cls, settings: Mapping[str, Any]) -> type["Config"]:
        """Return the config class for these nested settings, which are not yet validated.

        Override it, and `Stage.class_for`, if a key chooses between models with different settings.
        """
        return cls

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        towers = self.devices.tower_count
        if self.batch_size % towers:
            raise ValueError(
                f"a batch of {self.batch_size} does not divide among {towers} towers; "
                f"try --batch-size {-(-self.batch_size // towers) * towers}"
            )
        return self

    @property
    def batch_size(self) -> int:
        """The number of examples in one micro-batch, over all towers."""
        return self.train.batch_size or self.train.batch_per_tower * self.devices.tower_count

    @property
    def tower_batch_size(self) -> int:
        """The number of examples that one tower gets in one micro-batch."""
        return self.batch_size // self.devices.tower_count

    @property
    def schedule_period(self) -> int:
        """The period of the learning-rate schedule, in steps."""
        return self.optimizer.schedule.period(self.train.steps)

    @property
    def examples_per_update(self) -> int:
        return self.batch_size * self.train.accumulate

    def example_values(self) -> int | None:
        """Return the number of elements in an example's largest field.

        None means that the config alone does not tell.
        """
        return None

    def fixed_tower_batch(self) -> int | None:
        """Return the only batch size per tower that the model takes, or None if it takes any."""
        return None

    def idle_settings(self) -> dict[str, str]:
        """Return the dotted keys or sections that have no effect here, each with the reason.

        `train` warns about those that the user has set.
        """
        unused = {f"optimizer.{key}": why for key, why in self.optimizer.idle_settings().items()}
        if self.batch_size != self.train.batch_per_tower * self.devices.tower_count:
            unused["train.batch_per_tower"] = f"train.batch_size is {self.batch_size}, which wins"
        if self.init.source == "none" or not (self.init.source or self.starts_from):
            unused["init.exclude"] = "the run starts from no other weights"
        if not self.devices.workers:
            for key in ("devices.timeout_seconds", "devices.wait_seconds", "input.on_workers"):
                unused[key] = "there are no --workers"
        unused["input.cache"] = "this stage has no decoded frames to cache for this data"
        if self.data.val_paths or not self.data.paths:
            for key in ("data.split_block", "data.split_by"):
                unused[key] = "no examples are held out of --data"
        if not self.validation.every:
            unused["validation.patience"] = "validation.every is 0"
        return unused

    def may_change(self, key: str) -> bool:
        """Return whether a resume may change the dotted `key`, going by `changeable_on_resume`."""
        return any(f"{key}.".startswith(f"{own}.") for own in self.changeable_on_resume)

    def kept_on_resume(self, stored: Self) -> dict[str, Any]:
        """Return the values, by dotted key, that a resume takes from the run's `stored` config.

        They are for settings that a new run would infer from its data.
        """
        return {}

    def schedule_periods(self) -> dict[str, int]:
        """Return the period in steps of each schedule that may depend on `train.steps`, by name.

        A resume with different `--steps` reports which of them change. A name is for messages, as
        in "the <kind> learning-rate schedule".
        """
        kind = self.optimizer.schedule.kind
        has_period = "every" in _SCHEDULE_KEYS.get(kind, ())
        return {f"the {kind} learning-rate schedule": self.schedule_period} if has_period else {}
