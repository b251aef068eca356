"""The cases that TensorFlow runs: graphkit's training step, and ResNet-50 in a bare loop."""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit
from benchmarks.gpu import resnet
from benchmarks.gpu.cases import BARE, IMPORTED
from benchmarks.gpu.work import Job, Start, Work
from graphkit.data.pool import loader_count
from graphkit.devices.gpus import use_gpus
from graphkit.devices.placement import Placement
from graphkit.graph.build import build_graph
from graphkit.graph.runner import trial_runner
from graphkit.stage.settings import fit_to_data
from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.importer import Importer
from graphkit.trusted import trust

#: The published rates assume pretrained weights, and a step that is not finite is skipped.
_RATE = 1e-7
_PREFETCHED = 4  # micro-batches, beyond one for each loader
_TINY_CLIPS = {
    "model.height": 32,
    "model.width": 64,
    "model.motion.iterations": 1,
    "model.motion.encoder_blocks": 0,
    "model.motion.flow_levels": 1,
    "model.stereo.planes": 16,
    "model.stereo.encoder_blocks": 0,
    "model.stereo.encoder_hourglasses": 0,
    "model.stereo.hourglasses": 1,
    "model.stereo.hourglass_levels": 1,
}
_TINY_PICTURES = {"model.encoder": "small", "data.crop_height": 32, "data.crop_width": 32}
#: What a rehearsal changes in each stage's presets.
_TINY = {
    "stage1": _TINY_CLIPS,
    "stage2": _TINY_CLIPS,
    "deeplab": _TINY_PICTURES,
    "crf-finetune": _TINY_PICTURES | {"crf.iterations": 1},
    "odometry": {"model.height": 8, "model.width": 32, "model.channel_scale": 0.05},
    "rpn": {"model.points": 16, "data.synthetic_scans": 2},
}

_left_open = ExitStack()  # until the process ends


class _Repeated(graphkit.Dataset):
    """The first `count` examples of `data`, kept in memory and repeated to its length."""

    def __init__(self, data: graphkit.Dataset, count: int) -> None:
        self._length = len(data)
        rng = np.random.default_rng(0)
        self._examples = [data.example(index, rng) for index in range(min(count, len(data)))]

    def __len__(self) -> int:
        return self._length

    def order(self, epoch: int, rng: np.random.Generator) -> Sequence[int]:
        return range(self._length)

    def example(self, index: int, rng: np.random.Generator) -> Any:
        return self._examples[index % len(self._examples)]


def prepare(job: Job) -> Start:
    """Build the case's graph, without a session."""
    if not job.rehearsal:
        _show_gpu_to_eager_context()
    if job.case.subject == BARE:
        return _bare_loop(job)
    settings, name = (
        _resnet_settings(job) if job.case.subject == IMPORTED else _preset_settings(job)
    )
    stage = fit_to_data(settings.resolve(name))
    config, data = stage.config, stage.training_data().train
    # Drawing a synthetic picture takes far longer than reading one. rpn's synthetic scans go
    # through the real reader's work, which is cutting out regions.
    if not job.data and job.case.subject != IMPORTED and name != "rpn":
        data = _Repeated(data, config.batch_size)
    graph = build_graph(stage, Placement.on_this_machine(config.devices))
    ahead = math.ceil((loader_count(config.input.workers) + _PREFETCHED) / config.train.accumulate)

    def start() -> Work:
        runner = _left_open.enter_context(trial_runner(graph, stage, data))

        def step() -> float:
            result = runner.advance()
            if result.skipped:
                raise RuntimeError(result.skipped)
            return result.input_wait

        return Work(step, config.examples_per_update, _peak_bytes, ahead)

    return start


def _show_gpu_to_eager_context() -> None:
    """Let `_peak_bytes` work. graphkit hides the GPUs from the context that it has to ask.

    A GPU has one allocator in a process, so that context counts the sessions' tensors too. Call
    this before anything starts the context.
    """
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")


def _peak_bytes() -> int:
    peak = tf.config.experimental.get_memory_info("GPU:0")["peak"]
    tf.config.experimental.reset_memory_stats("GPU:0")
    return peak


def _device_values(job: Job) -> dict[str, Any]:
    values = {"devices.towers": 1} if job.rehearsal else {"devices.gpus": 1}
    return values | ({"devices.xla": True, "devices.precision": "mixed"} if job.case.mixed else {})


def _preset_settings(job: Job) -> tuple[graphkit.Settings, str]:
    """Return the settings of a "STAGE:PRESET" case, and the stage's name."""
    name, _, preset = job.case.subject.partition(":")
    values = {"init.source": "none", "optimizer.learning_rate": _RATE, **_device_values(job)}
    if job.data:
        values["data.paths"] = [job.data]
    if job.rehearsal:
        values |= {"train.batch_size": 2, **_TINY.get(name, {})}
    return graphkit.Settings(preset, values=values), name


def _resnet_settings(job: Job) -> tuple[graphkit.Settings, str]:
    """Write the model's file and its data, and return the settings and the stage's name."""
    images, labels = resnet.batches(job.rehearsal)
    file, data = job.folder / "model.py", job.folder / "data.npz"
    file.write_text(resnet.SOURCE)
    np.savez(data, image=np.concatenate(images), label=np.concatenate(labels))
    trust(f"{file}:resnet", remember=False)
    values = {
        "data.paths": [data],
        "data.val_paths": [data],  # so that nothing is held out
        "train.batch_size": labels.shape[1],
        "optimizer.name": "momentum",
        "optimizer.momentum": resnet.MOMENTUM,
        "optimizer.learning_rate": resnet.RATE,
    }
    return graphkit.Settings(values=values | _device_values(job)), f"{file}:resnet"


def _bare_loop(job: Job) -> Start:
    """Train the same file as its author's script would, with placeholders and a plain session."""
    images, labels = resnet.batches(job.rehearsal)
    (file := job.folder / "model.py").write_text(resnet.SOURCE)
    trust(f"{file}:resnet", remember=False)
    with tensorflow_1(), tf.Graph().as_default() as graph:
        image = tf.placeholder(tf.uint8, images.shape[1:])
        label = tf.placeholder(tf.int64, labels.shape[1:])
        Importer(file, "resnet", file.parent).load().resnet(image, label, True)
        loss = tf.losses.get_total_loss()
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            train = tf.train.MomentumOptimizer(resnet.RATE, resnet.MOMENTUM).minimize(loss)
        initializer = tf.global_variables_initializer()
    feeds = itertools.cycle({image: x, label: y} for x, y in zip(images, labels, strict=True))

    def start() -> Work:
        config = tf.ConfigProto(allow_soft_placement=True)
        use_gpus(config, 0 if job.rehearsal else 1)
        session = tf.Session(graph=graph, config=config)
        session.run(initializer)

        def step() -> None:
            if not math.isfinite(value := session.run([train, loss], next(feeds))[1]):
                raise RuntimeError(f"The loss is {value}.")

        return Work(step, labels.shape[1], _peak_bytes)

    return start
