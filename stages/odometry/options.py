"""The settings of the odometry stage."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from graphkit import Config, Options, configs
from graphkit.config import DataOptions, Fraction, Steps, StepsOrZero, TrainOptions, at_most

Side = Annotated[int, Field(ge=2, le=8192)]

_SMALL_LIDAR_SIZE = (16, 128)
_SMALL_CAMERA_SIZE = (64, 192)


class ModelOptions(Options):
    """The sensor, the size of its frames, and the network and filter that read them."""

    sensor: Literal["auto", "lidar", "camera"] = "auto"  # auto: LiDAR if half the drives have it
    grey: bool = False  # camera: one channel in place of three
    fill_rows: bool = False  # LiDAR: interpolate empty cells along their row
    height: Side | None = None  # default: a small size that suits the sensor
    width: Side | None = None
    #: Camera: width over height of the run's images, before they are resized. Set from the data.
    frame_aspects: tuple[PositiveFloat, ...] = ()
    channel_scale: Annotated[float, Field(gt=0), at_most(16)] = 1.0
    dropout: bool = True
    normalise: bool = False  # bring the network's inputs and outputs to about unit size
    lstm_layers: Annotated[int, Field(gt=0), at_most(32)] = 1
    lstm_units: Annotated[int, Field(gt=0), at_most(16_384)] = 256
    fixed_covariance: bool = False  # every measurement has a standard deviation of 0.1
    filter: bool = True
    #: Initial standard deviations per step: of the gyro, the accelerometer, and the random walks
    #: of the gyro's bias and the accelerometer's bias.
    imu_noise: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = (
        0.01,
        0.2,
        1e-4,
        1e-3,
    )
    initializer: bool = False
    initializer_steps: PositiveInt = 1

    @property
    def is_camera(self) -> bool:
        return self.sensor == "camera"

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of a frame, with the sensor's defaults filled in."""
        height, width = _SMALL_CAMERA_SIZE if self.is_camera else _SMALL_LIDAR_SIZE
        return self.height or height, self.width or width

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """The shape [H, W, C] of a frame. Its channels are range and reflectance, RGB, or grey."""
        return (*self.size, (1 if self.grey else 3) if self.is_camera else 2)

    @property
    def frame_dtype(self) -> str:
        return "uint8" if self.is_camera else "float32"


class DriveOptions(DataOptions):
    """Which drives are used, and how they are cut into windows."""

    sequences: tuple[str, ...] = ()  # which of a root's sequences or drives train; default: all
    val_sequences: tuple[str, ...] = ("08",)
    raw_root: Path | None = None  # the raw drives that hold the odometry sequences' IMU
    window: Annotated[int, Field(ge=1, le=128)] = 8  # steps; the graph is unrolled over them
    stride: PositiveInt | None = None  # steps from one window to the next; default: `window`
    two_way: bool = True
    synthetic_drives: Annotated[int, Field(gt=0), at_most(10_000)] = 16
    synthetic_frames: Annotated[int, Field(ge=2), at_most(100_000)] = 321

    @field_validator("sequences", "val_sequences")
    @classmethod
    def _two_digits(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.zfill(2) if name.isdigit() else name for name in names)

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.advance > self.window:
            raise ValueError(f"stride ({self.stride}) must not exceed window ({self.window})")
        return self

    @property
    def advance(self) -> int:
        """The stride, with its default filled in."""
        return self.stride or self.window


class LossOptions(Options):
    """The weights of the loss terms."""

    mix: dict[StepsOrZero, Fraction] = {0: 0.25}  # the motion loss's share, from each epoch on
    pose_angle_weight: NonNegativeFloat = 500.0
    motion_angle_weight: PositiveFloat = 50.0
    measurement_weight: NonNegativeFloat = 0.0  # of a loss on the head's output, unfiltered

    @field_validator("mix")
    @classmethod
    def _starts_at_zero(cls, mix: dict[int, float]) -> dict[int, float]:
        if 0 not in mix:
            raise ValueError("needs an entry for epoch 0, as in {0: 0.25, 20: 0.1}")
        return mix


class OdometryTrainOptions(TrainOptions):
    epochs: PositiveInt | None = None  # ends the run, unless `steps` does so sooner
    steps_per_epoch: Steps | None = None  # filled in from the data


class LearningOptions(Options):
    """Which parts of the model are trained, at what rates, and with what help from the labels."""

    mode: Literal["all", "initializer", "noise"] = "all"  # what the optimiser may change
    epoch_rates: dict[Steps, NonNegativeFloat] = {}  # in place of `optimizer.schedule`
    noise_rate_multiplier: NonNegativeFloat = 1.0  # 0 keeps the IMU's noise as it starts
    initializer_probability: Fraction = 1.0  # of the initializer replacing a carried state
    true_measurements: bool = False  # give the filter the labels, to tune it alone
    true_cold_velocity: bool = False  # start a cold lane at its first label's velocity


class OdometryConfig(Config):
    """All settings of the `odometry` stage."""

    presets = Path(configs.__file__).parent / "odometry"
    size_keys = ("model.height", "model.width")
    changeable_on_resume = (*Config.changeable_on_resume, "learning.epoch_rates", "data.raw_root")
    schedule_rates = (*Config.schedule_rates, "learning.epoch_rates")

    model: ModelOptions = ModelOptions()
    data: DriveOptions = DriveOptions()
    loss: LossOptions = LossOptions()
    learning: LearningOptions = LearningOptions()
    train: OdometryTrainOptions = OdometryTrainOptions()

    @model_validator(mode="after")
    def _check_model_parts(self) -> Self:
        model, learning = self.model, self.learning
        if model.initializer_steps > self.data.window:
            raise ValueError(
                f"model.initializer_steps ({model.initializer_steps}) must not exceed "
                f"data.window ({self.data.window})"
            )
        if learning.mode == "initializer" and not model.initializer:
            raise ValueError("learning.mode=initializer needs --set model.initializer=true")
        if learning.mode == "noise" and not (model.filter and learning.noise_rate_multiplier):
            raise ValueError(
                "learning.mode=noise needs data with IMU files, model.filter=true and a "
                "learning.noise_rate_multiplier above 0"
            )
        if learning.mode != "all" and self.init.source in (None, "none"):
            raise ValueError(
                f"learning.mode={learning.mode} leaves the rest of the network as it is, "
                "so it needs trained weights: give --init-from"
            )
        return self

    def example_values(self) -> int:
        return (self.data.window + 1) * math.prod(self.model.frame_shape)

    def kept_on_resume(self, stored: Self) -> dict[str, Any]:
        return {"model.sensor": stored.model.sensor} if self.model.sensor == "auto" else {}

    def idle_settings(self) -> dict[str, str]:
        model, data = self.model, self.data
        of_filter = ["model.imu_noise", "learning.noise_rate_multiplier"]
        of_filter += ["learning.true_measurements", "learning.true_cold_velocity"]
        cases = [
            (model.sensor == "lidar", ["model.grey"], "model.sensor is lidar"),
            (model.is_camera, ["model.fill_rows"], "model.sensor is camera"),
            (not model.filter, of_filter, "model.filter is false"),
            (
                not model.initializer,
                ["model.initializer_steps", "learning.initializer_probability"],
                "model.initializer is false",
            ),
            (
                model.initializer,
                ["learning.true_cold_velocity"],
                "the initializer starts each lane",
            ),
            (data.paths, ["data.synthetic_drives", "data.synthetic_frames"], "--data is given"),
            (not data.paths, ["data.sequences", "data.val_sequences"], "the data is synthetic"),
            (self.learning.epoch_rates, ["optimizer.schedule"], "learning.epoch_rates replaces it"),
        ]
        own = {key: reason for holds, keys, reason in cases if holds for key in keys}
        return super().idle_settings() | own

    def schedule_periods(self) -> dict[str, int]:
        return {} if self.learning.epoch_rates else super().schedule_periods()
