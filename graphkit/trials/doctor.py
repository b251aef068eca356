"""What this installation and machine have, and whether they can train. TensorFlow loads only in
a child process, since loading it may be what crashes."""

import math
import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from packaging.requirements import Requirement

from graphkit import __version__
from graphkit.config import Config
from graphkit.processor import instruction_sets, processor_name
from graphkit.runtime import core_count
from graphkit.trials.memory import free_memory
from graphkit.trials.trial import Trial, run_trial

_MAIN_PACKAGES = ("tensorflow", "numpy", "protobuf")
_DEVELOPERS_EXTRAS = ("dev", "bench")
#: As Linux names them: vector widths, then bfloat16, then Arm's.
_INSTRUCTIONS = ("avx", "avx2", "fma", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve", "bf16")
#: Tried in turn after a crash in a step, the least costly first.
_WORKAROUNDS = (
    ("ONEDNN_MAX_CPU_ISA", "AVX2"),
    ("CUDA_VISIBLE_DEVICES", ""),
    ("TF_ENABLE_ONEDNN_OPTS", "0"),
)
_TIMEOUT_SECONDS = 600
_REINSTALL = "Install graphkit afresh in a new virtual environment."


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found. The fields are the keys of `doctor --json`."""

    ok: bool
    versions: Mapping[str, str | None]
    #: For each extra, the packages that it lacks.
    extras: Mapping[str, Sequence[str]]
    cpu: Mapping[str, Any]
    #: None if TensorFlow did not load.
    gpus: Sequence[str] | None
    no_gpu_cause: str | None
    step: Mapping[str, Any]
    problems: Sequence[str]


def diagnose(config: Config) -> Diagnosis:
    """Check the installed packages and the processor, and try training steps with `config`."""
    versions = {"graphkit": __version__, "python": platform.python_version()}
    lacking, cpu = _lacking_packages(), describe_processor()
    problems = [f"graphkit needs {text}. {_REINSTALL}" for text in lacking.pop("")]
    trial = run_trial(config, cpu["free_memory_bytes"], _TIMEOUT_SECONDS)
    facts = dict(trial.facts)
    if trial.outcome != "ok":
        remedy = _remedy(trial, config, cpu)
        problems.append(f"The trial failed while {trial.phase}. {trial.message} {remedy}".strip())
    elif not math.isfinite(facts["loss"]):
        problems.append(f"The first loss is {facts['loss']}. {_workaround(config, cpu, trial)}")
    return Diagnosis(
        ok=not problems,
        versions={**versions, **{name: _version(name) for name in _MAIN_PACKAGES}},
        extras={name: own for name, own in lacking.items() if name not in _DEVELOPERS_EXTRAS},
        cpu=cpu,
        gpus=facts.pop("gpus", None),
        no_gpu_cause=facts.pop("no_gpu_cause", None),
        step={"stage": config.stage, "outcome": trial.outcome, "signal": trial.signal, **facts},
        problems=problems,
    )


def _remedy(trial: Trial, config: Config, cpu: Mapping[str, Any]) -> str:
    """Return advice for a failed `trial`, or "" if there is none.

    `cpu` is the result of `describe_processor`, of which only "free_memory_bytes" is used.
    """
    is_loading = trial.phase == "loading TensorFlow"
    if trial.signal == "SIGILL" and is_loading:
        return (
            "This TensorFlow uses instructions that the processor lacks; its x86 builds need AVX. "
            "In a virtual machine, pass the host's processor through. Or use another machine."
        )
    if is_loading:
        return _REINSTALL
    if trial.outcome == "out of memory":
        return "Close other programs, or raise this job's limit."
    return _workaround(config, cpu, trial) if trial.outcome == "crashed" else ""


def _workaround(config: Config, cpu: Mapping[str, Any], failed: Trial) -> str:
    """Repeat the `failed` trial with each workaround, and return a sentence on what helps.

    `cpu` holds facts about the machine, of which only "free_memory_bytes" is used.
    """
    for name, value in _WORKAROUNDS:
        if name == "CUDA_VISIBLE_DEVICES" and not failed.facts.get("gpus"):
            continue
        trial = run_trial(config, cpu["free_memory_bytes"], _TIMEOUT_SECONDS, {name: value})
        if trial.outcome == "ok" and math.isfinite(trial.facts["loss"]):
            return f"It works with {name}={value} in the environment, at some cost in speed."
    return f"Neither limiting oneDNN to AVX2 nor turning it off helps. {_REINSTALL}"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _lacking_packages() -> dict[str, list[str]]:
    """Return the requirements that are missing or of a wrong version, by extra.

    The key "" stands for graphkit itself.
    """
    lacking: dict[str, list[str]] = defaultdict(list, {"": []})
    own = metadata.metadata("graphkit")
    for needed in map(Requirement, own.get_all("Requires-Dist") or []):
        marker, extras = needed.marker, ["", *(own.get_all("Provides-Extra") or [])]
        extra = next((e for e in extras if not marker or marker.evaluate({"extra": e})), None)
        if extra is not None:
            lacking[extra] += _unmet(needed)
    return lacking


def _unmet(needed: Requirement) -> list[str]:
    """Return a text for each unmet part of a requirement, its extras' requirements included."""
    if (found := _version(needed.name)) is None:
        return [f"{needed.name}{needed.specifier}"]
    if not needed.specifier.contains(found, prereleases=True):
        return [f"{needed.name}{needed.specifier}, not {found}"]
    inner = map(Requirement, metadata.requires(needed.name) or []) if needed.extras else ()
    return [
        text
        for one in inner
        if one.marker and any(one.marker.evaluate({"extra": extra}) for extra in needed.extras)
        for text in _unmet(one)
    ]


def describe_processor() -> dict[str, Any]:
    """Return the CPU's `name`, `cores` and vector `instructions`, and `free_memory_bytes`.

    `cores` is a count, and `instructions` a list of the names of instruction sets.
    """
    return {
        "name": processor_name(),
        "cores": core_count(),
        "instructions": [name for name in _INSTRUCTIONS if name in instruction_sets()],
        "free_memory_bytes": free_memory(),
    }
