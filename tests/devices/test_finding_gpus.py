"""Taking only the GPUs that a run uses, and saying why there are none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from support import toy
from support.cli import train


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """A machine whose nvidia-smi lists a GPU that TensorFlow does not find."""
    program = tmp_path / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'GPU 0: a stand-in'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("tensorflow.compat.v1.config.list_physical_devices", lambda kind: [])
    monkeypatch.setattr("tensorflow.compat.v1.test.is_built_with_cuda", lambda: True)
    monkeypatch.setattr("graphkit.devices.gpus.load_tensorflow", lambda: "")


@pytest.mark.parametrize(
    ("options", "count", "listed"),
    [({"towers": 2}, 0, ""), ({}, 0, ""), ({"gpus": 1}, 1, "0"), ({"gpus": 3}, 3, "0,1,2")],
)
def test_a_session_opens_only_its_towers_gpus(options, count, listed):
    config = Placement(DeviceOptions(**options)).session_config()
    assert (config.device_count["GPU"], config.gpu_options.visible_device_list) == (count, listed)


def test_a_split_card_serves_several_towers_without_nccl(monkeypatch):
    options = DeviceOptions(gpus=3)
    monkeypatch.setattr("graphkit.devices.gpus.gpu_count", lambda: 1)
    with pytest.raises(InputError, match="finds 1 GPUs"):
        Placement.on_this_machine(options)
    assert Placement(options).nccl
    monkeypatch.setenv("GRAPHKIT_SPLIT_GPU", "1")
    placement = Placement.on_this_machine(options)
    config = placement.session_config()
    assert (config.device_count["GPU"], config.gpu_options.visible_device_list) == (1, "0")
    assert config.gpu_options.experimental.num_virtual_devices_per_gpu == 3
    assert placement.tower_devices[-1] == "/device:GPU:2" and not placement.nccl
    monkeypatch.setattr("graphkit.devices.gpus.gpu_count", lambda: 0)
    with pytest.raises(InputError, match="finds 0 GPUs"):
        Placement.on_this_machine(options)


def test_the_command_line_grows_memory_and_keeps_the_eager_context_off_the_gpus():
    script = """
import importlib, os, unittest.mock, graphkit.runtime as runtime
fake = unittest.mock.Mock()
def load(name):
    print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
    return fake
importlib.import_module = load
runtime.own_process()
runtime.load_tensorflow()
print(fake.config.set_visible_devices.call_args)
"""
    clean = {k: v for k, v in os.environ.items() if k != "TF_FORCE_GPU_ALLOW_GROWTH"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=clean, text=True)
    assert printed == "true\ncall([], 'GPU')\n"


def test_taking_the_cpu_beside_a_driver_is_explained(tmp_path, driver, monkeypatch):
    def said(run, *flags, status=0):
        return " ".join(train(toy.LINEAR, tmp_path / run, *flags, status=status).stderr.split())

    assert "cannot load the CUDA libraries" in said("default")
    assert "cuda extra" in said("asked", "--num-gpus", 1, status=2)
    assert "NVIDIA" not in said("chosen", "--towers", 1)
    line = "E0000 cuda_platform.cc:51] failed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    monkeypatch.setattr("graphkit.devices.gpus.load_tensorflow", lambda: line)
    assert "DRIVER_MISMATCH" in said("mismatch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "NVIDIA" not in said("hidden")


def test_make_demo_installs_cuda_beside_a_driver(tmp_path, driver):
    def planned():
        command = ["make", "-n", "demo", f"VENV={tmp_path / 'venv'}"]
        return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    assert "[video,cuda]" in planned()
    (tmp_path / "bin/nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    assert "[video]" in planned()
