"""The settings of the `rpn` stage. Lengths are in metres, in the frame of the LiDAR."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from graphkit import Config, Options, configs
from graphkit.config import (
    MAX_STEP,
    DataOptions,
    Iterations,
    OptimizerOptions,
    ScheduleOptions,
    Steps,
    at_most,
)

EPOCH_REGIONS = 100_000  # regions are sampled endlessly, so an epoch is only a unit of time
MIN_QUANTISATION = 0.001  # finer than any LiDAR, and keeps a region's cell numbers within int64


@dataclass(frozen=True)
class ObjectClass:
    """The sizes and thresholds for one class, in metres. Names are KITTI's label types."""

    name: str
    neighbour_class: str | None  # a similar type that is neither a target nor background
    radius: float  # of a region's cylinder
    reach: float  # the largest offset that the network predicts along x and y
    half_height: float  # the height of a typical object's centre above the ground
    overlap_cutoff: float  # the IoU that earns a full score, with `loss.overlap`
    suppression_distance: float  # the smallest horizontal distance between two proposals
    match_distance: float  # the largest horizontal distance at which a proposal finds an object


CLASSES = {
    "Car": ObjectClass("Car", "Van", 3.0, 1.5, 0.78, 0.73, 1.5, 1.0),
    "Pedestrian": ObjectClass("Pedestrian", "Person_sitting", 1.2, 0.5, 0.87, 0.5, 0.4, 0.5),
    "Cyclist": ObjectClass("Cyclist", None, 1.6, 0.7, 0.87, 0.5, 0.6, 0.5),
}


def _ascending(interval: tuple[float, float]) -> tuple[float, float]:
    if interval[0] >= interval[1]:
        raise ValueError("should be [low, high], with low below high")
    return interval


Interval = Annotated[tuple[float, float], AfterValidator(_ascending)]
Distance = Annotated[float, at_most(10_000)]  # bounded, as it sizes the grid of seeds
Extent = Annotated[tuple[Distance, Distance], AfterValidator(_ascending)]
Share = Annotated[float, Field(gt=0, le=1)]
Width = Annotated[int, Field(gt=0), at_most(16_384)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1), at_most(64)]
ClassName = Annotated[
    Literal["Car", "Pedestrian", "Cyclist"], BeforeValidator(lambda name: str(name).capitalize())
]


class ModelOptions(Options):
    """The network and its input regions. None means the default for `object_class`."""

    object_class: ClassName = "Car"
    radius: Annotated[float, Field(gt=0, le=100)] | None = None  # of a region's cylinder
    slab: Interval = (-1.5, 1.5)  # the cylinder's bottom and top, relative to its centre
    reach: Annotated[float, Field(ge=0.1)] | None = None  # the largest offset along x and y
    vertical_reach: PositiveFloat = 0.5
    points: Annotated[int, Field(gt=0), at_most(2**18)] = 256
    quantisation: NonNegativeFloat = 0.05  # 0 turns it off
    point_widths: Widths = (64, 64, 64, 128, 1024)
    dense_widths: Widths = (512, 256, 128, 128)
    dropout_keep: Share = 0.7
    norm_decay_every: Steps = 200_000  # steps after which batch norm's 1 - decay halves

    @field_validator("quantisation")
    @classmethod
    def _not_too_fine(cls, step: float) -> float:
        if 0 < step < MIN_QUANTISATION:
            raise ValueError(f"should be at least {MIN_QUANTISATION}, or 0 to turn it off")
        return step


class CropOptions(Options):
    """The box outside which points and objects are left out."""

    x: Extent = (0.0, 70.0)
    y: Extent = (-40.0, 40.0)
    z: Interval = (-3.0, 1.0)


class ScanOptions(DataOptions):
    """Where the scans come from, which of their points are used, and the augmentation."""

    crop: CropOptions = CropOptions()
    camera_view: bool = True  # keep to what the camera sees, since KITTI labels nothing else
    rotation_deg: Annotated[float, Field(ge=0, le=180)] = 0.0  # largest turn of a training region
    #: The number of synthetic training scans. Validation gets another eighth as many.
    synthetic_scans: Annotated[int, Field(gt=0), at_most(1_000_000)] = 192


class LossOptions(Options):
    """The choice of target for the objectness score."""

    overlap: bool = False  # train the score towards the IoU, not towards 1
    overlap_cutoff: Share | None = None  # the IoU that earns a full score


class ProposalOptions(Options):
    """The settings for searching a whole scan."""

    passes: Iterations = 3
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.05
    suppression_distance: NonNegativeFloat | None = None
    most: PositiveInt = 100  # proposals kept per scan
    seeds: Path | None = None  # a folder of <scan>.txt with centres to start from


class EpochSchedule(ScheduleOptions):
    """A learning rate schedule whose period may be given in epochs of `EPOCH_REGIONS` regions."""

    epochs: PositiveFloat | None = None  # the period, unless `every` gives it in steps

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if "every_fraction" in unused:
            return unused | {"epochs": unused["every_fraction"]}
        if self.epochs:
            return unused | {"every_fraction": "optimizer.schedule.epochs gives the period"}
        return unused


class RpnOptimizerOptions(OptimizerOptions):
    schedule: EpochSchedule = EpochSchedule()
    momentum: Annotated[float, Field(ge=0, le=1)] | None = 0.9  # for rmsprop too


class RpnConfig(Config):
    """All settings of the `rpn` stage."""

    presets = Path(configs.__file__).parent / "rpn"
    changeable_on_resume = (
        *Config.changeable_on_resume,
        "proposals.seeds",
    )  # only validation reads it

    model: ModelOptions = ModelOptions()
    data: ScanOptions = ScanOptions()
    loss: LossOptions = LossOptions()
    proposals: ProposalOptions = ProposalOptions()
    optimizer: RpnOptimizerOptions = RpnOptimizerOptions()

    @model_validator(mode="after")
    def _check_batch_size(self) -> Self:
        towers = self.devices.tower_count
        if self.batch_size < 2 * towers:
            raise ValueError(
                f"batch norm needs two regions on each tower, but the batch is {self.batch_size} "
                f"over {towers}; try --batch-size {2 * towers} or more"
            )
        if self.schedule_period == 0:
            raise ValueError(
                f"optimizer.schedule.epochs = {self.optimizer.schedule.epochs} is less than one "
                f"step of {self.examples_per_update} regions; raise it"
            )
        return self

    @property
    def schedule_period(self) -> int:
        """The learning rate schedule's period in steps."""
        schedule = self.optimizer.schedule
        if schedule.every or schedule.epochs is None:
            return schedule.period(self.train.steps)
        return int(min(EPOCH_REGIONS * schedule.epochs / self.examples_per_update, MAX_STEP))

    @property
    def object_class(self) -> ObjectClass:
        """The sizes and thresholds of `model.object_class`, with the user's overrides applied."""
        given: dict[str, Any] = {
            "radius": self.model.radius,
            "reach": self.model.reach,
            "overlap_cutoff": self.loss.overlap_cutoff,
            "suppression_distance": self.proposals.suppression_distance,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        return replace(CLASSES[self.model.object_class], **changes)

    @property
    def reaches(self) -> tuple[float, float, float]:
        """The largest offsets along x, y and z in metres: the units of the network's offsets."""
        reach = self.object_class.reach
        return reach, reach, self.model.vertical_reach

    def example_values(self) -> int:
        return self.model.points * 3

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if not self.loss.overlap:
            unused["loss.overlap_cutoff"] = "loss.overlap is false"
        if self.data.paths:
            unused["data.synthetic_scans"] = "--data is given"
        return unused
