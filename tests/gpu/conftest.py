"""`make test-gpu`. Without a GPU these tests fail, unless `--rehearse` puts them on the CPU."""

import os
import subprocess
from contextlib import suppress

import pytest

from graphkit.devices.gpus import gpu_count, gpu_names, missing_gpu_cause
from graphkit.runtime import core_count
from graphkit.trials.memory import free_memory
from support import gpu_work, gpus, speed

_MOST_WORKERS = 12
#: What a worker and its child process may hold, each with its own CUDA context.
_GPU_MIB_PER_WORKER, _HOST_BYTES_PER_WORKER = 5000, 5e9


def pytest_addoption(parser):
    parser.addoption(
        "--rehearse",
        choices=["all", "brief"],
        help="Run the GPU tests, or a few of them, on logical CPU devices.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "brief: part of the brief rehearsal, which CI runs")
    if config.getoption("rehearse"):
        os.environ |= {gpu_work.REHEARSAL: "1", "CUDA_VISIBLE_DEVICES": ""}
        return
    os.environ.pop(gpu_work.REHEARSAL, None)
    if not gpu_count():
        pytest.exit(
            f"TensorFlow finds no GPU. {missing_gpu_cause()} To rehearse these tests on the CPU, "
            "run: make test-gpu REHEARSE=all",
            returncode=pytest.ExitCode.TESTS_FAILED,
        )
    if os.environ["XLA_FLAGS"] == speed.QUICK_XLA:  # test the code that users get
        del os.environ["XLA_FLAGS"]
    # Trying cuDNN's algorithms could take gigabytes in each worker, which it would never return.
    os.environ.setdefault("TF_CUDNN_WORKSPACE_LIMIT_IN_MB", "256")


def pytest_xdist_auto_num_workers(config):
    """The workers share the card. Some cores are left for their loaders and compilers."""
    limits = [_MOST_WORKERS, max(2, core_count() * 3 // 4), free_memory() // _HOST_BYTES_PER_WORKER]
    if not config.getoption("rehearse"):
        query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            free = map(int, subprocess.check_output(query, text=True).split())
            limits.append(min(free) // _GPU_MIB_PER_WORKER)
    return max(1, int(min(limits)))


def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker("grappler")  # on a GPU it chooses the layouts and fuses ops
    if config.getoption("rehearse") == "brief":
        config.hook.pytest_deselected(items=[i for i in items if not i.get_closest_marker("brief")])
        items[:] = [item for item in items if item.get_closest_marker("brief")]


def pytest_terminal_summary(terminalreporter):
    if gpu_work.is_rehearsal():
        terminalreporter.write_line("This was a rehearsal on the CPU. It says nothing of a GPU.")
    else:
        terminalreporter.write_line(f"GPUs: {', '.join(gpu_names())}")


@pytest.fixture(autouse=True)
def rehearsal(monkeypatch):
    if gpu_work.is_rehearsal():
        gpu_work.rehearse(monkeypatch)


@pytest.fixture
def tf32(monkeypatch):
    """In a rehearsal, round as a GPU does, so that it tries the test's tolerances too."""
    if gpu_work.is_rehearsal():
        gpus.emulate_tf32(monkeypatch)
