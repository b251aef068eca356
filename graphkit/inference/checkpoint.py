"""Using a checkpoint: load it as a model, evaluate it, predict with it."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphkit.config.limits import MAX_ITERATIONS
from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.formats.locks import holding_output
from graphkit.formats.space import writing_in
from graphkit.inference.model import SessionModel
from graphkit.inference.scored_data import scored_data
from graphkit.notices import Notice, notify, warn
from graphkit.stage.base import Evaluation, Model, Stage
from graphkit.stage.settings import Settings, StageName, make_stage
from graphkit.stage.stored_settings import config_for
from graphkit.stage.trusted_settings import trust_settings
from graphkit.trusted import data_exists
from graphkit.weights.base import Weights
from graphkit.weights.locate import model_file_of
from graphkit.weights.reader import open_weights


def stage_of(
    weights: Weights, stage: StageName | None = None, settings: Settings | None = None
) -> Stage[Any, Any]:
    """Create the stage that `weights` belong to, with `settings` on top of their stored config.

    Only files from other programs need `stage`.
    """
    config, warnings = config_for(weights.path, weights.record, stage, settings or Settings())
    for warning in warnings:
        warn(warning)
    made = make_stage(config)
    if stage is None and weights.record and (kept := model_file_of(weights.path, weights.record)):
        made.use_model_file(kept)
    return made


def load_model(
    checkpoint: str | Path,
    stage: StageName | None = None,
    settings: Settings | None = None,
    *,
    best: bool = False,
    ema: bool = True,
) -> Model:
    """Load a run folder, a checkpoint or exported weights as a `Model`, on a GPU if there is one.

    `settings` apply on top of the stored config, and only files from other programs need `stage`.
    `best` takes a run's best checkpoint instead of its newest, and `ema` the averaged weights if
    there are any. Close the model, or use it in a `with`.
    """
    weights = open_weights(Path(checkpoint), best)
    loaded = stage_of(weights, stage, settings)
    placement = Placement.on_this_machine(DeviceOptions(threads=loaded.config.devices.threads))
    converted = loaded.convert_weights(weights.model(ema))
    return SessionModel(loaded, converted, placement, str(weights.path), weights.record)


def evaluate(
    model: Model,
    data: Sequence[str | Path] = (),
    most: int | None = None,
    *,
    sequence: bool = False,
    include_trained: bool = False,
) -> Evaluation:
    """Score `model` on the paths in `data`, or without any on its own run's validation data.

    `most` limits the number of examples; None scores all. `sequence` scores whole recordings
    instead of clips, and `most` then limits the frames of each. Examples that the run trained on
    are left out, unless `include_trained`.
    """
    trust_settings({"data": {"paths": list(data)}})
    record = model.record if isinstance(model, SessionModel) else None
    paths = [Path(path) for path in data]
    dataset, left_out = scored_data(model.stage, record, paths, include_trained)
    if left_out:
        notify(Notice(f"Scoring {dataset.description}. {left_out}", warning=False))
    score = model.stage.evaluate_sequence if sequence else model.stage.evaluate
    evaluation = score(model, dataset, most)
    sentences = (f"Data: {dataset.description}.", left_out, evaluation.protocol)
    return replace(evaluation, protocol=" ".join(filter(None, sentences)))


def predict(
    model: Model,
    inputs: Sequence[str | Path],
    output: str | Path,
    iterations: int | None = None,
    *,
    sequence: bool = False,
    intrinsics: str | Path | None = None,
    poses: str | Path | None = None,
    mask: str | Path | None = None,
    export: str | Sequence[str] = (),
) -> list[Path]:
    """Run the model on files or folders, and return the files written in the folder `output`.

    `iterations` is the number of refinement rounds, where a stage has them, or None for its
    default. With `sequence` or any of the arguments after it, a folder of frames is a whole video.
    `intrinsics` is a text file of fx, fy, cx, cy in pixels, or of a camera matrix. `poses` has a
    camera-to-world pose on each line, as a TUM row or a row-major 3x4 or 4x4 matrix. Either may
    also be a COLMAP model's folder, a transforms.json or an odometry.csv. `mask` is a picture that
    is black where the video is to be left out, or a folder with one for each frame. `export` names
    further results, in a list or divided by commas: "colmap", "nerfstudio" and "mesh".
    """
    if iterations is not None and not 0 <= iterations <= MAX_ITERATIONS:
        raise InputError(f"iterations is {iterations}. Give at most {MAX_ITERATIONS}.")
    paths = [Path(path) for path in inputs]
    trust_settings({"data": {"paths": paths}})
    for path in paths:
        if not data_exists(path):
            raise InputError(f"{path} does not exist. Check the path given as input.")
    folder, options = Path(output), _sequence_options(model.stage, mask, export)
    with holding_output(folder), writing_in(folder):
        if sequence or intrinsics or poses or options:
            if iterations:
                warn("--iterations has no effect on a whole video.")
            files = [Path(file) if file else None for file in (intrinsics, poses)]
            return list(model.stage.predict_sequence(model, paths, folder, *files, **options))
        return list(model.stage.predict(model, paths, folder, iterations))


def _sequence_options(
    stage: Stage[Any, Any], mask: str | Path | None, export: str | Sequence[str]
) -> dict[str, Any]:
    """Return the options that the user gave, as keywords for the stage's `predict_sequence`.

    Raise InputError if it has no parameter for one of them.
    """
    options: dict[str, Any] = {}
    if mask:
        options["mask"] = Path(mask)
    if export:
        listed = export if isinstance(export, str) else ",".join(export)
        options["export"] = tuple(dict.fromkeys(name.strip() for name in listed.split(",")))
    parameters = inspect.signature(stage.predict_sequence).parameters
    for name in options:
        if name not in parameters:
            raise InputError(
                f"Stage {stage.config.stage} takes no --{name}. Leave it out, or use a checkpoint "
                f"of a stage whose predict_sequence() has the parameter `{name}`, such as stage2."
            )
    return options
