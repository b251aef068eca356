"""The settings of a user's own model. This module does not import TensorFlow."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_serializer,
    model_validator,
)

from graphkit.config import Config, OptimizerOptions, Options, PictureOptions, at_most
from graphkit.config.limits import Batch
from graphkit.config.yaml_text import with_types
from graphkit.data import dataset

NAMED_LOSSES = ("cross_entropy", "squared_error", "absolute_error")
LABEL = "label"  # the field with which a named loss compares the first output
DEFAULT_BATCH = 32
#: The usual conventions for pixels, by the names that `model.pixels` takes.
PIXELS: dict[str, dict[str, Any]] = {
    "0..255": {},
    "0..1": {"std": [255]},
    "-1..1": {"mean": [127.5], "std": [127.5]},
    "imagenet": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
    "vgg": {"mean": [123.68, 116.779, 103.939]},
    "caffe": {"mean": [103.939, 116.779, 123.68], "bgr": True},
    "bgr": {"bgr": True},
    "0..65535": {"std": [255 / 65535]},
}

Type = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]
Side = Annotated[PositiveInt, at_most(8192)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Levels(dataset.Field):
    """A float32 field of pictures with black at 0 and white at 255, as deep pictures arrive.

    Code that scales by type, as `convert_image_dtype` does, must treat it like uint8.
    """


def stored_dtype(field: dataset.Field) -> str:
    """Return the dtype by which `data.fields` declares `field`."""
    return "levels" if isinstance(field, Levels) else field.dtype


class FieldOptions(Options):
    """The shape and dtype of one example's field. What is left out is taken from the data."""

    shape: tuple[PositiveInt | None, ...] | None = None  # a null axis varies among examples
    dtype: Type | Literal["string", "levels"] | None = None  # "levels": see `Levels`

    def field(self, shape: tuple[int | None, ...], fallback: dataset.Field) -> dataset.Field:
        """Return the field of `shape` with this dtype, or else with that of `fallback`."""
        if self.dtype == "levels":
            return Levels(shape)
        return dataset.Field(shape, self.dtype) if self.dtype else replace(fallback, shape=shape)


class ImportedDataOptions(PictureOptions):
    fields: dict[str, FieldOptions] = {}
    rename: dict[str, str] = {}  # from a field's name to its name in the files
    height: Side | None = None  # images are resized to this height and width
    width: Side | None = None
    #: 1 for grey and 3 for RGB, or 2 and 4 with alpha. Null means 3, or a sensor's own bands.
    channels: Annotated[PositiveInt, at_most(1024)] | None = None
    classes: tuple[str, ...] = ()  # the class folders, in the order of their labels
    #: The order of the class folders if `classes` is not given. With "number", a name is its label.
    class_order: Literal["text", "natural", "number"] | None = None


class GroupOptions(Options):
    patterns: tuple[str, ...]
    rate_multiplier: NonNegativeFloat = 1.0


class PixelOptions(Options):
    """How a picture's levels, from 0 to 255, become a model's input: (level - mean) / std.

    `mean` and `std` hold one value, or one for each channel in the model's order.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)
    bgr: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        """Return the keys of a convention in `PIXELS` if `given` is text, and else `given`."""
        if isinstance(given, str) and given not in PIXELS:
            raise ValueError(f"should be one of {', '.join(PIXELS)}; or have mean, std and bgr")
        return PIXELS[given] if isinstance(given, str) else given


class ImportedOptimizerOptions(OptimizerOptions):
    """The optimiser's keys, of which a model's own optimiser decides those that are not given.

    Those are left out of a dump, so a stored config still shows which the user gave.
    """

    @model_serializer(mode="wrap")
    def _without_unset(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        kept = self.model_fields_set | {"freeze", "turns"}
        return {key: value for key, value in dump(self).items() if key in kept}

    @property
    def given(self) -> set[str]:
        """The keys that replace a setting of the model's own optimiser."""
        keys = self.model_fields_set - {"freeze", "turns"}
        return {key for key in keys if getattr(self, key) is not None}


class ModelOptions(Options):
    root: Place | None = None  # default: the folder of the function's file
    dtypes: dict[str, Type | Literal["sparse"]] = {}  # how a function gets each field
    params: Annotated[dict[str, Any], BeforeValidator(with_types)] = {}  # further arguments
    params_from: str | None = None  # the name in the function's file that holds or makes more
    pixels: dict[str, PixelOptions] = {}  # by field
    inputs: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    loss: str | None = None
    training: dict[str, float | bool] = {}
    inference: dict[str, float | bool] = {}
    #: For a saved graph: keep its dropout and batch statistics in inference. Null means false.
    as_built: bool | None = None
    batch_size: Batch | None = None  # set if the model accepts only this batch size
    groups: dict[str, GroupOptions] = {}
    #: Whether to train with the model's own optimisers. Null means if it has any.
    own_optimizer: bool | None = None
    carry_over: bool = True  # go on from a checkpoint's slots and step
    updates: dict[str, bool] = {}  # by variable pattern: whether its loose writes run in each step
    penalties: bool | None = None  # whether penalties that the loss lacks are added
    mode_constants: bool = False  # constants are meant to differ between training and inference
    #: The version of the rules by which the model is read. Runs begun with 0.1.0 keep version 1.
    conventions: Annotated[int, Field(ge=1, le=2)] = 2
    sources: tuple[str, ...] = ()  # each file's name and checksum; a run fills this in
    accept_changes: bool = False  # go on even if the source files have changed


class ImportedConfig(Config):
    defaults = {"train": {"batch_per_tower": DEFAULT_BATCH}}
    size_keys = ("data.height", "data.width")
    settled_keys = {
        **Config.settled_keys,
        **PictureOptions.settled_keys,
        "data.channels": 3,
        "data.classes": (),
        "data.class_order": None,
    }
    for_one_command = {"model.accept_changes": False}

    data: ImportedDataOptions = ImportedDataOptions()
    optimizer: ImportedOptimizerOptions = ImportedOptimizerOptions()
    model: ModelOptions = ModelOptions()

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        """Add the keys that an earlier release's stored config lacks, so that its run is unchanged.

        Such a run was trained by `optimizer.*` alone. If it is a saved graph's, it was also
        validated with the graph as built: its checkpoints may lack the moving statistics, and its
        earlier scores could not be compared with scores in inference mode. `given` is the config
        before validation, as nested dicts. Any other config is returned as it is.
        """
        model = given.get("model") if isinstance(given, dict) else None
        # Only a config that graphkit wrote has sources: "NAME CHECKSUM" for each of a run's files.
        if not isinstance(model, dict) or "sources" not in model:
            return given
        earlier = {} if "conventions" in model else {"conventions": 1, "own_optimizer": False}
        if model["sources"] and ".py " not in str(model["sources"]):
            earlier["as_built"] = True
        return given | {"model": earlier | model}

    def kept_on_resume(self, stored: Self) -> dict[str, Any]:
        found = [key for key in ("as_built", "own_optimizer") if getattr(self.model, key) is None]
        kept = {f"model.{key}": getattr(stored.model, key) for key in ("conventions", *found)}
        # What the readers work out from the data may change with the release, or with --val-data.
        fields = {
            n: f.model_dump() for n, f in stored.data.fields.items() if n not in self.data.fields
        }
        return kept | ({"data.fields": fields} if fields else {})

    def fixed_tower_batch(self) -> int | None:
        return self.model.batch_size

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if self.model.own_optimizer is not False:  # which keys count is for the model to say
            for key in self.optimizer.idle_settings():
                if not key.startswith("schedule."):
                    del unused[f"optimizer.{key}"]
        unused["devices.recompute"] = "only a Stage class can mark blocks to recompute"
        if ".py:" in self.stage:
            why = "a function returns its inputs and outputs itself"
            return unused | dict.fromkeys(["model.inputs", "model.outputs"], why)
        unused.pop("init.exclude", None)  # it also applies to the graph's stored weights
        of_functions = ["model.root", "model.dtypes", "model.params", "model.params_from"]
        return unused | dict.fromkeys(of_functions, "the model is a saved graph")
