"""Two towers: on two cards if there are two, and otherwise on the halves of one."""

import numpy as np
import pytest

from graphkit.devices.gpus import SPLIT_GPU, gpu_count
from support.cli import sets, stored, train
from support.gpu_commands import in_new_process
from support.gpu_work import MODELS, is_rehearsal
from support.norms import NORMS

SYNC = "--sync-batch-norm"
SGD = ["--steps", 3, *sets(optimizer__name="sgd", optimizer__learning_rate=0.05)]
#: Unlike the example it has no dropout, whose masks would change with the number of towers.
SLIM_NORMS = """
import tensorflow as tf
from tensorflow.contrib import slim

def model(image, label, is_training):
    norm = {"is_training": is_training, "decay": 0.5}
    x = image / 127.5 - 1
    for width in (8, 16):
        x = slim.conv2d(x, width, 3, 2, normalizer_fn=slim.batch_norm, normalizer_params=norm)
    logits = slim.fully_connected(tf.reduce_mean(x, [1, 2]), 3, None)
    return {"loss": tf.losses.sparse_softmax_cross_entropy(label, logits)}
"""


@pytest.mark.parametrize(
    "model",
    [pytest.param("graphkit's norms", marks=pytest.mark.brief), "imported"],
)
def test_two_gpus_with_synchronised_batch_norm_make_one_cpu_towers_update(model, tmp_path):
    has_two_cards = gpu_count() > 1 and not is_rehearsal()
    variants = {
        "replicated": [SYNC],
        "shared": [SYNC, "--variables", "shared"],
        "deterministic": [SYNC, "--deterministic"],
        "apart": [],
    }
    stage, common = NORMS, [*SGD, "--batch-size", 8]
    if model == "imported":
        (tmp_path / "slim_norms.py").write_text(SLIM_NORMS)
        stage, common = f"{tmp_path}/slim_norms.py:model", [*MODELS[model][1:], *common]
    train(stage, tmp_path / "cpu", *common, "--towers", 1)
    command = ["train", "--stage", stage, *common, "--num-gpus", 2]
    ops = in_new_process(
        *([*command, *flags, "--run-dir", tmp_path / name] for name, flags in variants.items()),
        gpus=2,
        tf32=False,  # its rounding could hide a wrong statistic
        environment={SPLIT_GPU: "0" if has_two_cards else "1"},
    )
    with_nccl = {name for name, own in zip(variants, ops, strict=True) if "NcclAllReduce" in own}
    assert with_nccl == ({"replicated", "apart"} if has_two_cards else set())

    expected = stored(tmp_path / "cpu")
    gaps = {}
    for name in variants:
        found = stored(tmp_path / name)
        gaps[name] = max(np.abs(found[key] - value).max() for key, value in expected.items())
    assert gaps.pop("apart") > 5e-3, "or the others would show nothing"
    assert max(gaps.values()) < 5e-4, gaps
