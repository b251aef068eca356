"""Settings of `deeplab` and `crf-finetune`. Both take the same keys, so one file serves both."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from graphkit import Config, Options, configs
from graphkit.config import MAX_ITERATIONS, PictureOptions, at_most
from graphkit.stages.deeplab.encoders import EncoderName

MAX_CLASSES = 256  # a predicted mask has 8 bits

#: The superpixel terms of each kind of CRF, in the order of their weights' rows.
SUPERPIXEL_TERMS = {
    "crfSP": ("superpixel",),
    "crfSPIO": ("superpixel", "containment"),
    "crfSPAT": ("superpixel", "attachment"),
    "crfALL": ("superpixel", "containment", "attachment"),
}

# The path is made absolute, so that a stored config works from any working directory.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Side = Annotated[int, Field(ge=16, le=4096)]
Rate = Annotated[int, Field(gt=0), at_most(1024)]
ColourCode = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
Scale = Annotated[float, Field(gt=0, lt=1)]
# A kernel narrower than a pixel or a colour level smooths nothing, and the coordinates of its
# lattice could outgrow their 64-bit key.
Bandwidth = Annotated[float, Field(ge=1)]


class ModelOptions(Options):
    """The settings under `model`: the network, its classes and its loss."""

    encoder: EncoderName = "deeplab"
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)] | None = None  # default: the data's
    #: The names and colours of the classes from 0 on, which need not cover all. A run takes both
    #: from its data, and later data is matched to them.
    class_names: Annotated[tuple[str, ...], at_most(MAX_CLASSES)] = ()
    class_colours: Annotated[tuple[ColourCode, ...], at_most(MAX_CLASSES)] = ()
    #: Smaller scales whose logits are fused with those of the full size.
    extra_scales: Annotated[tuple[Scale, ...], at_most(16)] = (0.75, 0.5)
    aspp_rates: Annotated[tuple[Rate, ...], Field(min_length=1), at_most(32)] = (6, 12, 18, 24)
    train_batch_norm: bool = False
    #: 16 trains on every second row and column of the same logits, at a third of the cost.
    training_stride: PositiveInt = 8
    head_rate_multiplier: NonNegativeFloat = 10.0  # for the head's kernels; doubled for its biases
    #: At 0 every pixel counts equally in the loss; at 1 every class of an image does.
    loss_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    weight_decay: NonNegativeFloat = 5e-4  # `deeplab` only

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Raise ValueError for repeated class names or scales, or an unusable training stride."""
        if len(set(self.class_names)) < len(self.class_names):
            raise ValueError("class_names has a name twice. Give each class its own")
        if self.training_stride not in (8, 16):
            raise ValueError(f"training_stride is {self.training_stride}, but must be 8 or 16")
        if self.training_stride == 16 and any(rate % 2 for rate in self.aspp_rates):
            raise ValueError(f"training_stride 16 needs even aspp_rates, not {self.aspp_rates}")
        if len({round(100 * s) for s in (1, *self.extra_scales)}) <= len(self.extra_scales):
            raise ValueError("extra_scales must differ from each other and from 1 by 0.01")
        return self


class CrfOptions(Options):
    """The settings under `crf`: the CRF-RNN layer of `crf-finetune`."""

    kind: Literal["crf", "crfSP", "crfSPIO", "crfSPAT", "crfALL", "none"] = "crf"
    #: `crop`: one scale, resized to the crop size. `fused`: all scales, at the image's size.
    refine: Literal["crop", "fused"] = "crop"
    iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)] = 5
    theta_alpha: Bandwidth = 160.0  # pixels, of the bilateral kernel
    theta_beta: Bandwidth = 90.0  # colour levels out of 255, of the bilateral kernel
    theta_gamma: Bandwidth = 3.0  # pixels, of the spatial kernel
    weights: AbsolutePath | None = None  # a Keras .h5 file that a new run's CRF starts from
    rate_multiplier: NonNegativeFloat = 1.0
    superpixel_size: Annotated[int, Field(ge=2), at_most(4096)] = 16  # the side that SLIC aims for

    @property
    def superpixel_terms(self) -> tuple[str, ...]:
        """The names of the superpixel terms that `kind` has; empty if it uses no superpixels."""
        return SUPERPIXEL_TERMS.get(self.kind, ())


class SegmentationData(PictureOptions):
    """The settings under `data`: how files are read, and the augmentation."""

    root: AbsolutePath | None = None  # what a list file's paths start from; default: near the list
    ignore_label: Annotated[int, Field(ge=0, le=65535)] | None = None  # default: the data's, or 255
    #: The folders of images and of masks in each data path, for a layout that is not recognised.
    image_folder: str | None = None
    label_folder: str | None = None
    #: The label of pixels outside all shapes of COCO's or labelme's files. By default it depends on
    #: how much the shapes cover.
    uncovered: Literal["background", "ignored"] | None = None
    masks_as_stored: bool = False  # masks were drawn on the images before their EXIF rotation
    crop_height: Side = 321
    crop_width: Side = 321
    scale_range: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.5)
    mirror: bool = True
    #: The share of crops that must include a class picked uniformly from those in the image.
    crop_balance: Annotated[float, Field(ge=0, le=1)] = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Raise ValueError for a bad `scale_range`, or if only one of the two folders is named."""
        if not self.scale_range[0] <= self.scale_range[1] <= 16:
            raise ValueError("scale_range must be [smallest, largest], and at most 16")
        if bool(self.image_folder) != bool(self.label_folder):
            raise ValueError("image_folder and label_folder go together. Give both")
        return self

    @property
    def crop(self) -> tuple[int, int]:
        """The (height, width) of a training crop."""
        return self.crop_height, self.crop_width


class SegmentationConfig(Config):
    """The settings that `deeplab` and `crf-finetune` share."""

    presets = Path(configs.__file__).parent / "deeplab"
    changeable_on_resume = (*Config.changeable_on_resume, "data.root")  # the files may have moved
    settled_keys = {**Config.settled_keys, **PictureOptions.settled_keys}
    size_keys = ("data.crop_height", "data.crop_width")
    defaults = {
        "optimizer": {
            "name": "momentum",
            "learning_rate": 2.5e-4,
            "schedule": {"kind": "polynomial", "power": 0.9},
        }
    }

    model: ModelOptions = ModelOptions()
    crf: CrfOptions = CrfOptions()  # `crf-finetune` only
    data: SegmentationData = SegmentationData()

    def example_values(self) -> int:
        return self.data.crop_height * self.data.crop_width * 3

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if not (self.data.paths or self.data.val_paths):
            keys = ("ignore_label", "image_folder", "label_folder", "uncovered", "masks_as_stored")
            unused |= {f"data.{key}": "the data is synthetic" for key in keys}
        return unused

    def kept_on_resume(self, stored: Self) -> dict[str, Any]:
        # A class count that did not come from names was a guess, which the data may now contradict.
        is_guess = not self.model.classes and stored.model.classes != len(stored.model.class_names)
        return {"model.classes": stored.model.classes} if is_guess else {}


class DeepLabConfig(SegmentationConfig):
    defaults = {**SegmentationConfig.defaults, "init": {"exclude": None}}

    def idle_settings(self) -> dict[str, str]:
        return super().idle_settings() | {"crf": "only crf-finetune has a CRF"}


class CrfFinetuneConfig(SegmentationConfig):
    starts_from = "deeplab"

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings() | {"model.weight_decay": "only deeplab has weight decay"}
        if not self.crf.superpixel_terms:
            unused["crf.superpixel_size"] = f"crf.kind {self.crf.kind} uses no superpixels"
        if self.crf.kind == "none":
            keys = [
                f"crf.{key}" for key in CrfOptions.model_fields if key not in ("kind", "refine")
            ]
            unused |= dict.fromkeys(keys, "crf.kind is none")
        return unused
