"""The settings of a user's own model. This module does not import TensorFlow."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt, model_validator

from graphkit.config import Config, DataOptions, Options, at_most
from graphkit.config.limits import Batch

NAMED_LOSSES = ("cross_entropy", "squared_error", "absolute_error")
LABEL = "label"  # the field with which a named loss compares the first output
DEFAULT_BATCH = 32

Type = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]
Side = Annotated[PositiveInt, at_most(8192)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _one_or_three(count: int) -> int:
    if count not in (1, 3):
        raise ValueError("should be 1 for grey or 3 for RGB")
    return count


class FieldOptions(Options):
    """The shape and dtype of one example's field. What is left out is taken from the data."""

    shape: tuple[PositiveInt | None, ...] | None = None  # a null axis varies among examples
    dtype: Type | Literal["string"] | None = None


class ImportedDataOptions(DataOptions):
    fields: dict[str, FieldOptions] = {}
    rename: dict[str, str] = {}  # from a field's name to its name in the files
    height: Side | None = None  # images are resized to this height and width
    width: Side | None = None
    channels: Annotated[int, AfterValidator(_one_or_three)] = 3
    classes: tuple[str, ...] = ()  # the class folders, in the order of their labels


class GroupOptions(Options):
    patterns: tuple[str, ...]
    rate_multiplier: NonNegativeFloat = 1.0


class ModelOptions(Options):
    root: Place | None = None  # default: the folder of the function's file
    dtypes: dict[str, Type] = {}  # the dtype in which a function gets each field
    inputs: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    loss: str | None = None
    training: dict[str, float | bool] = {}
    inference: dict[str, float | bool] = {}
    #: For a saved graph: keep its dropout and batch statistics in inference. Null means false.
    as_built: bool | None = None
    batch_size: Batch | None = None  # set if the model accepts only this batch size
    groups: dict[str, GroupOptions] = {}
    sources: tuple[str, ...] = ()  # each file's name and checksum; a run fills this in
    accept_changes: bool = False  # go on even if the source files have changed


class ImportedConfig(Config):
    defaults = {"train": {"batch_per_tower": DEFAULT_BATCH}}
    size_keys = ("data.height", "data.width")
    for_one_command = {"model.accept_changes": False}

    data: ImportedDataOptions = ImportedDataOptions()
    model: ModelOptions = ModelOptions()

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        """Set `model.as_built` in the stored config of a saved graph's run that lacks the key.

        Such a run was validated with the graph as built. Its checkpoints may lack the moving
        statistics, and its earlier scores could not be compared with scores in inference mode.
        `given` is the config before validation, as nested dicts. Return a copy with the key set to
        True, or `given` itself for any other config.
        """
        model = given.get("model") if isinstance(given, dict) else None
        if not isinstance(model, dict) or "as_built" in model:
            return given
        sources = model.get("sources")  # only a run's config has any: "NAME CHECKSUM" for each file
        is_saved_graph = sources and ".py " not in str(sources)
        return given | {"model": model | {"as_built": True}} if is_saved_graph else given

    def kept_on_resume(self, stored: Self) -> dict[str, Any]:
        return {"model.as_built": stored.model.as_built} if self.model.as_built is None else {}

    def fixed_tower_batch(self) -> int | None:
        return self.model.batch_size

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        unused["devices.recompute"] = "only a Stage class can mark blocks to recompute"
        if ".py:" in self.stage:
            why = "a function returns its inputs, outputs and loss itself"
            unused["model.as_built"] = "a function is called again for inference"
            return unused | dict.fromkeys(["model.inputs", "model.outputs", "model.loss"], why)
        unused.pop("init.exclude", None)  # it also applies to the graph's stored weights
        return unused | dict.fromkeys(["model.root", "model.dtypes"], "the model is a saved graph")
