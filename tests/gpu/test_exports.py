"""What was trained on the GPU exports, and the export answers as the GPU does."""

import numpy as np
import pytest

from graphkit import load_model
from graphkit.export.formats import GRAPH_FORMATS
from graphkit.export.samples import made_up_input
from support import run_exports
from support.cli import graphkit_json, train
from support.gpu_work import MODELS, on_gpus

#: Ten times the largest error that emulated TF32 makes, which is in odometry's LSTM state.
TOLERANCE = 1e-2


@pytest.mark.parametrize(
    "model", [pytest.param(n, marks=[pytest.mark.brief] * (n == "rpn")) for n in MODELS]
)
def test_an_export_verifies_and_gives_the_gpus_answers(model, tmp_path, request):
    stage, *flags = MODELS[model]
    run = tmp_path / "run"
    with on_gpus():
        train(stage, run, *flags, "--steps", 2)
    # `export-ckpt` fails unless the file verifies. It does that on the CPU, on every machine.
    for format in GRAPH_FORMATS if model == "imported" else ["frozen"]:
        report = graphkit_json(
            "export-ckpt", run, "--output", tmp_path / format, "--format", format
        )
        assert report["differences"]

    request.getfixturevalue("tf32")
    rng = np.random.default_rng(5)
    with on_gpus(), load_model(run) as loaded:
        signature = loaded.stage.signature()
        if signature.sample:
            inputs = signature.sample(rng)
        else:
            specs = signature.inputs.items()
            inputs = {name: made_up_input((5, *s[1:]), dtype, rng) for name, (s, dtype) in specs}
        on_gpu = loaded.run(signature, inputs)
    exported = run_exports.frozen(tmp_path / "frozen", inputs)
    for name, value in on_gpu.items():
        expected = exported[f"{name}_out" if name in inputs else name]
        if value.dtype.kind == "f":
            error = np.linalg.norm(value - expected) / max(np.linalg.norm(expected), 1e-6)
        else:
            error = np.mean(value != expected)
        assert error < TOLERANCE, name
