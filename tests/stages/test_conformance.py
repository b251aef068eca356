"""What every built-in stage must do."""

from pathlib import Path

import numpy as np
import pytest

from graphkit import Settings
from graphkit.config.resolve import preset_names
from graphkit.graph.build import build_graph
from graphkit.stage.names import BUILT_IN
from graphkit.stage.registry import config_class
from graphkit.stage.settings import make_stage
from graphkit.testing import check_stage
from support.cli import logged, traced_ops, train
from support.snapshots import variable_lines
from support.stages import OVERRIDES, TINY

GOLDENS = Path(__file__).parents[1] / "fixtures/variables"
PRESETS = [(stage, preset) for stage in BUILT_IN for preset in preset_names(config_class(stage))]


@pytest.mark.parametrize("stage", BUILT_IN)
def test_every_preset_resolves(stage):
    for preset in preset_names(config_class(stage)):
        assert Settings(preset=preset).resolve(stage).preset == preset


@pytest.mark.parametrize(
    ("stage", "preset"),
    [
        pytest.param(stage, preset, marks=[] if preset == "small" else pytest.mark.slow)
        for stage, preset in PRESETS
    ],
)
def test_every_preset_builds_the_variables_that_checkpoints_hold(stage, preset):
    # Further rounds of the motion network use the same variables, and would only take time.
    quicker = ["model.motion.iterations=1"] if BUILT_IN[stage].family == "deepv2d" else []
    graph = build_graph(make_stage(Settings(preset, overrides=quicker).resolve(stage)))
    assert (graph.unreached, graph.towers[0].warnings) == ([], [])
    built = {name: (graph.roles[name], v.shape.as_list()) for name, v in graph.variables.items()}
    assert variable_lines(built) == (GOLDENS / f"{stage}.{preset}.txt").read_text().splitlines()


def test_every_preset_has_a_golden_and_none_is_gone():
    assert {f.name for f in GOLDENS.iterdir()} == {f"{s}.{preset}.txt" for s, preset in PRESETS}


@pytest.mark.grappler
def test_the_example_stage_conforms(blobs):
    check_stage(blobs)


@pytest.mark.slow
@pytest.mark.parametrize("stage", BUILT_IN)
@pytest.mark.grappler
def test_a_resume_is_exact_with_towers_accumulation_and_clipping(stage):
    check_stage(stage, Settings(overrides=OVERRIDES[stage]))


@pytest.mark.slow
@pytest.mark.parametrize("stage", BUILT_IN)
def test_xla_and_mixed_precision_follow_the_plain_path(stage, tmp_path):
    results = {}
    for name, flags in {"plain": [], "xla": ["--xla"], "mixed": ["--precision", "mixed"]}.items():
        arguments = ["--steps", 1, "--init-from", "none", "--profile", *TINY[stage], *flags]
        train(stage, tmp_path / name, *arguments)
        assert ("_XlaRun" in traced_ops(tmp_path / name)) == (name == "xla")
        (line,) = logged(tmp_path / name)
        results[name] = np.array([line["loss"], line["gradient_norm"]])
    np.testing.assert_allclose(results["xla"], results["plain"], rtol=2e-3)
    np.testing.assert_allclose(results["mixed"][0], results["plain"][0], rtol=3e-2)
    np.testing.assert_allclose(results["mixed"][1], results["plain"][1], rtol=0.2)
    assert (results["mixed"] != results["plain"]).any()
