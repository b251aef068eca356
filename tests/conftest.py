import functools
import os
from pathlib import Path

import pytest

from graphkit.runtime import load_tensorflow, own_process

own_process()  # as the command line does, which most tests run in this process
load_tensorflow()


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """What the tests trust must not join what their user trusts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded references and real data samples, which is not in the repository."""
    folder = Path(os.environ.get("GRAPHKIT_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip(f"no reference data in {folder}; set GRAPHKIT_SHARED")
    return folder.resolve()


@pytest.fixture(scope="session")
def blobs():
    """The example stage, as `--stage` takes it."""
    return f"{Path(__file__).parents[1] / 'examples/blobs.py'}:Blobs"


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """`trained_run(stage)` is the folder of a tiny two-step run, made once. Do not change it."""
    from support.cli import train
    from support.stages import TINY

    @functools.cache
    def run(stage):
        folder = tmp_path_factory.mktemp("trained")
        train(stage, folder, "--steps", 2, "--init-from", "none", *TINY.get(stage, []))
        return folder

    return run


@pytest.fixture
def session():
    """On two CPU devices, in a new graph that is the default one."""
    import tensorflow.compat.v1 as tf

    from graphkit.devices.placement import Placement

    with tf.Graph().as_default(), tf.Session(config=Placement.on_cpus(2).session_config()) as made:
        yield made
