"""What a cluster's first task and its workers agree on before a run, and a worker's own loading."""

import json
import sys
import threading
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.config.options import ValidationOptions
from graphkit.config.resolve import validate_config
from graphkit.data.dataset import Dataset, data_checksum
from graphkit.data.stream import ExampleStream
from graphkit.devices.gpus import gpu_count, missing_gpu_cause
from graphkit.devices.placement import Placement
from graphkit.devices.remote_calls import JOIN, LOAD, LOAD_ERROR, call, offer
from graphkit.devices.server import TASK_FAULTS
from graphkit.errors import InputError, name_some
from graphkit.notices import warn
from graphkit.stage import registry
from graphkit.stage.base import example_fields, round_of
from graphkit.stage.settings import make_stage, require_data
from graphkit.stage.trusted_settings import trust_parents_config
from graphkit.tf_private import set_deterministic
from graphkit.training.plan import Plan
from graphkit.training.resume import validation_digest

_COMPARED_EXAMPLES = 16


class Worker:
    """The handler, in cluster task `index`, of the first task's calls to join and load data."""

    def __init__(self, index: int) -> None:
        self._index, self._lock = index, threading.Lock()
        self._stream: ExampleStream | None = None
        #: Python loads each module once, but a plug-in may be edited between runs.
        self._loaded: dict[str, float | None] = {}

    def offer(self) -> None:
        """Register this worker's methods, so that the first task's graph can call them."""
        offer(JOIN, self._join)
        offer(LOAD, self._load)
        offer(LOAD_ERROR, self._load_error)

    def _join(self, request: bytes) -> str:
        """Prepare for a run whose config is the JSON `request`, and return a JSON answer.

        The answer has the GPU count (`found`), why any GPU is missing (`gpus`), and either the
        data's fingerprint (`data`) or why it cannot be loaded here (`problem`).
        """
        settings, answer = json.loads(request), {"gpus": missing_gpu_cause(), "found": gpu_count()}
        set_deterministic(settings["devices"]["deterministic"])
        with self._lock:
            if self._stream:
                self._stream.close()
            self._stream = None
            try:
                answer["data"] = settings["input"]["on_workers"] and self._open_data(settings)
            except Exception as error:  # whatever it is, the first task can do the loading
                answer["problem"] = str(error) or type(error).__name__
            modules = list(sys.modules.values())
            files = filter(None, [getattr(m, "__dict__", {}).get("__file__") for m in modules])
            self._loaded = {file: _changed_at(file) for file in files} | self._loaded
        return json.dumps(answer)

    def _open_data(self, settings: dict[str, Any]) -> dict[str, int]:
        """Open this task's share of the training data, and return the data's fingerprint.

        `settings` is the first task's config, as nested dictionaries. The fingerprint has the keys
        "count", "checksum", "order" and "content", as in `_fingerprint`.
        """
        for file, changed in self._loaded.items():
            if _changed_at(file) != changed:
                raise InputError(
                    f"{file} has changed since the worker loaded it. Restart that worker."
                )
        trust_parents_config(settings)
        config_class = registry.config_class(settings["stage"])
        config = validate_config(config_class, [("the first task", settings)])
        require_data(config)
        stage = make_stage(config)
        data, part = stage.training_data().train, (self._index, config.devices.task_count)
        batches = round_of(stage).batches
        self._stream = ExampleStream(data, example_fields(stage), config, 0, part, batches)
        return _fingerprint(data, config, data_checksum(data, stage.fields()))

    def _load(self, position: np.ndarray) -> list[np.ndarray]:
        """Return the arrays of this task's share of the batch at `position` in the stream.

        `position` is an integer scalar that counts examples from the start of training. There is
        one `[B, ...]` array for each of `example_fields`, in their order.
        """
        with self._lock:
            assert self._stream
            return self._stream.batch_at(int(position))

    def _load_error(self) -> str:
        """Return the message of the error that stopped loading, or "" if there was none."""
        if not (error := self._stream and self._stream.error):
            return ""
        return "\n".join([f"Task {self._index}: {error}", *getattr(error, "__notes__", [])])


def join_workers(plan: Plan, target: str) -> Placement:
    """Check that each worker has its towers' devices, and return the placement to build with.

    Its `workers_read` is set if every worker has the same data, and so can load its own share.
    `target` is the cluster's session target.
    """
    config, placement = plan.config, plan.placement
    with (
        tf.Graph().as_default(),
        tf.Session(target, config=placement.session_config()) as session,
    ):
        answers = {
            task: _ask(session, placement.host_of(task), config)
            for task in range(1, config.devices.task_count)
        }
        present = {device.name.replace("/replica:0", "") for device in session.list_devices()}
    for task, answer in answers.items():
        if lacking := set(placement.machines[task]) - present:
            raise InputError(_lacking_devices(placement, task, len(lacking), answer))
    # Padding is to the longest example of the whole batch, which only one reader can know.
    if not config.input.on_workers or any(f.varies for f in plan.stage.fields().values()):
        return placement
    own = _fingerprint(plan.splits.train, config, plan.data.train)
    if without := [task for task, answer in answers.items() if answer.get("data") != own]:
        cause = answers[without[0]].get("problem", "Its examples differ from this task's.")
        warn(
            f"Task {name_some(map(str, without))} cannot load its own share, so all examples are "
            f"sent from here, which takes network time. Task {without[0]}: {cause}"
        )
    return replace(placement, workers_read=not without)


def _fingerprint(data: Dataset, config: Config, content_checksum: int) -> dict[str, int]:
    """Return checksums of `data`'s examples and order, which two tasks compare.

    "count" and "checksum" describe a sample of the examples, and "order" is the checksum of the
    first epoch's order. "content" is `content_checksum`, the result of `data_checksum`.
    """
    order = np.asarray(data.order(0, np.random.default_rng([config.seed, 0])), np.int64)
    sample = validation_digest(data, ValidationOptions(examples=_COMPARED_EXAMPLES)).model_dump()
    return sample | {"order": zlib.crc32(order.tobytes()), "content": content_checksum}


def _changed_at(file: str) -> float | None:
    """Return the file's modification time in seconds since 1970, or None if it does not exist."""
    return Path(file).stat().st_mtime if Path(file).exists() else None


def _ask(session: tf.Session, host: str, config: Config) -> dict[str, Any]:
    """Send `config` to the worker on the device `host`, and return its `Worker._join` answer.

    That has "found" (the GPU count), "gpus" (why any is missing), and either "data" (a fingerprint)
    or "problem" (a message). A task that is no worker of this version gives only "problem".
    """
    try:
        return json.loads(session.run(call(host, JOIN, [config.model_dump_json()], [tf.string])[0]))
    except TASK_FAULTS:
        raise
    except tf.errors.OpError:
        problem = "It is not a 'graphkit worker' of this version."
        if config.devices.deterministic:
            raise InputError(f"{host} cannot be made --deterministic. {problem}") from None
        return {"problem": problem}


def _lacking_devices(placement: Placement, task: int, lacking: int, answer: dict[str, Any]) -> str:
    """Return the error message for a `task` that has `lacking` too few devices.

    `answer` is the task's reply, which may hold its number of GPUs under "found" and the reason for
    missing ones under "gpus".
    """
    wanted, address = placement.towers_per_task, placement.options.workers[task]
    start = f"Task {task} ({address}) has {wanted - lacking} of the {wanted} devices it needs."
    if not placement.on_gpu:
        return f"{start} Start it with 'graphkit worker'."
    if answer.get("found", 0) >= wanted:
        return f"{start} Start it with --num-gpus {wanted}."
    cause = answer.get("gpus", "TensorFlow finds too few GPUs there.")
    return f"{start} {cause} Use --towers {wanted} for towers on every task's CPU."
