import os
import zlib
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from graphkit.runtime import load_tensorflow, own_process
from graphkit.stage.names import trust_stage
from support import speed

# Property tests draw the same examples in every run, and leave no files behind.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

collect_ignore = ["gpu"]  # `make test-gpu` names that folder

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
def trained_run(tmp_path_factory, worker_id):
    """`trained_run(stage)` is the folder of a tiny two-step run. Do not change it.

    Each is trained once, by whichever of xdist's workers first asks for it.
    """
    from support.cli import train
    from support.stages import TINY

    base = tmp_path_factory.getbasetemp()
    shared_by_workers = base if worker_id == "master" else base.parent

    def run(stage):
        folder = shared_by_workers / f"trained-{zlib.crc32(stage.encode())}"
        with FileLock(f"{folder}.lock"), speed.grappler(False):
            if not (done := folder.with_suffix(".done")).exists():
                train(stage, folder, "--steps", 2, "--init-from", "none", *TINY.get(stage, []))
                done.touch()
        trust_stage(stage)  # each worker has its own record of trusted code
        return folder

    return run


@pytest.fixture
def session():
    """On two CPU devices, in a new graph that is the default one."""
    import tensorflow.compat.v1 as tf

    from graphkit.devices.placement import Placement

    with tf.Graph().as_default(), tf.Session(config=Placement.on_cpus(2).session_config()) as made:
        yield made
