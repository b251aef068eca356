"""The conformance test for stages. The built-in ones pass it too."""

import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.batches import non_finite
from graphkit.data.dataset import spread
from graphkit.errors import name_some
from graphkit.inference.checkpoint import load_model
from graphkit.notices import Notice
from graphkit.runs.folder import RunFolder
from graphkit.runs.log import TIMINGS
from graphkit.stage.base import Stage, example_fields
from graphkit.stage.settings import Settings, StageName, fit_to_data
from graphkit.training.events import Finished, Stepped
from graphkit.training.train import train
from graphkit.weights.reader import open_weights

__all__ = ["check_stage"]

_STEPS = 4
_TRIAL = {
    "train.steps": _STEPS,
    "train.accumulate": 2,
    "devices.towers": 2,
    "optimizer.clip_norm": 1.0,
    "init.source": "none",
    "summaries.log_every": 1,
    "validation.examples": 2,
}


def check_stage(stage: StageName, settings: Settings | None = None) -> None:
    """Raise AssertionError, or the stage's own error, unless the stage works with the engine.

    It trains a few steps with two towers, accumulation and clipping, once straight through and once
    interrupted, and requires bit-identical results. Give `settings` that make the model tiny.
    `stage` is a `Stage` subclass or a `--stage` value, such as "file.py:Class".
    """
    settings = settings or Settings()
    settings = replace(settings, values={**_TRIAL, **settings.values})
    _check_examples_repeat(fit_to_data(settings.resolve(stage)))
    with tempfile.TemporaryDirectory() as folder:
        whole, resumed = Path(folder, "whole"), Path(folder, "resumed")
        _train(stage, settings, whole, stop_at=None)
        _train(stage, settings, resumed, stop_at=_STEPS // 2)
        _train(stage, settings, resumed, stop_at=None)
        _require_same(
            open_weights(whole),
            open_weights(resumed),
            "An interrupted run ends with other values of {}. Draw random numbers with "
            "context.uniform or context.normal, and keep state in variables or state_fields.",
        )
        if _untimed_log(whole) != _untimed_log(resumed):
            raise AssertionError("An interrupted run logs other figures than a whole one.")
        _check_signature(stage, whole)


def _check_examples_repeat(stage: Stage[Any, Any]) -> None:
    """Raise AssertionError if an example loaded twice with the same seed differs."""
    data, fields = stage.training_data().train, example_fields(stage)
    for index in spread(len(data), 3):
        first, second = (data.example(index, np.random.default_rng(index)) for _ in range(2))
        _require_same(
            {name: first[name] for name in fields if name in first},
            second,
            f"Example {index} gives another {{}} with the same generator. Draw only from `rng`.",
        )


def _train(stage: StageName, settings: Settings, run_dir: Path, stop_at: int | None) -> None:
    """Train to step `stop_at`, or to the end if it is None. Raise AssertionError on a fault."""
    stop = threading.Event()
    for event in train(stage, settings, run_dir, stop=stop.is_set):
        if isinstance(event, Stepped) and event.step == stop_at:
            stop.set()
        elif isinstance(event, Notice) and event.fault:
            raise AssertionError(event.text)
        elif isinstance(event, Finished) and event.evaluation:
            metric = fit_to_data(event.config).best_metric
            if metric not in event.evaluation.metrics:
                raise AssertionError(f"evaluate() does not report the best_metric, '{metric}'.")


def _check_signature(stage: StageName, run_dir: Path) -> None:
    """Raise AssertionError if the trained model's signature is not finite on its sample inputs."""
    with load_model(run_dir, stage) as model:
        signature = model.stage.signature()
        if signature is None or signature.sample is None:
            return
        outputs = model.run(signature, signature.sample(np.random.default_rng(0)))
    if broken := non_finite(outputs):
        raise AssertionError(f"signature() gives NaN or infinity in {name_some(broken)}.")


def _untimed_log(run_dir: Path) -> list[dict[str, Any]]:
    lines = RunFolder(run_dir).log.lines()
    return [{key: value for key, value in line.items() if key not in TIMINGS} for line in lines]


def _require_same(first: Mapping[str, Any], second: Mapping[str, Any], message: str) -> None:
    """Raise AssertionError if any array of `first` differs in `second`.

    Their names fill the `{}` in `message`.
    """
    if differing := [name for name in first if not np.array_equal(first[name], second[name])]:
        raise AssertionError(message.format(name_some(differing)))
