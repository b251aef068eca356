"""Time the published presets and an imported ResNet-50 on the first GPU.

The exit status is 1 if there is no GPU or a case fails. A missed target is only marked.
"""

import argparse
import importlib.util
import math
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu import card
from benchmarks.gpu.cases import BRIEF, RESNETS, SUBJECTS, TORCH, Case, Figures, cases_of
from benchmarks.gpu.schedule import Limits, Outcome, run_jobs
from benchmarks.gpu.tables import cells, print_tables
from benchmarks.gpu.work import Job
from graphkit.runtime import core_count, load_tensorflow
from graphkit.trials.memory import free_memory

_MINUTES = 9.5
_HOST_BYTES_PER_PROCESS = 8e9
_REHEARSAL = (
    "This was a rehearsal, at tiny sizes on the CPU. Its figures are not a GPU's, and say "
    "nothing of one."
)


def main() -> None:
    began, given = time.monotonic(), _arguments()
    rehearsal = given.rehearse is not None
    if rehearsal:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    device = "the CPU, as a rehearsal" if rehearsal else _first_gpu()
    cases = _chosen_cases(given.subjects, given.rehearse == "brief")
    minutes = given.minutes or (math.inf if rehearsal else _MINUTES)
    fitting = min(max(2, core_count() * 3 // 4), free_memory() // _HOST_BYTES_PER_PROCESS)
    limits = Limits(
        processes=given.jobs or max(1, int(fitting)),
        gigabytes=math.inf if rehearsal else (card.query("memory.free") or 0) * 2**20 / 1e9,
        seconds=60 * minutes - (time.monotonic() - began),
    )

    outcomes: dict[Case, Outcome] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        data = given.data and given.data.resolve()
        jobs = [Job(case, Path(folder, str(n)), rehearsal, data) for n, case in enumerate(cases)]
        for case, outcome in run_jobs(jobs, limits):
            outcomes[case] = outcome
            said = " | ".join(cells(outcome)) if isinstance(outcome, Figures) else outcome
            print(f"[{time.monotonic() - began:3.0f} s] {case}: {said}", file=sys.stderr)

    order = list(dict.fromkeys(case.subject for case in cases))
    rows = sorted(cases, key=lambda case: (order.index(case.subject), case.mixed))
    print_tables({case: outcomes[case] for case in rows}, device, rehearsal)
    if not importlib.util.find_spec("torch"):
        print("\nPyTorch is not installed, so there is no comparison with it.")
    if rehearsal:
        print(f"\n{_REHEARSAL}")
    if failed := [case for case in rows if not isinstance(outcomes[case], Figures)]:
        sys.exit(f"\nFailed, for the reasons above: {'; '.join(map(str, failed))}.")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "subjects", nargs="*", metavar="STAGE:PRESET", help=f"By default: {', '.join(SUBJECTS)}."
    )
    parser.add_argument(
        "--rehearse", choices=["all", "brief"], help="Run the cases, or a few, tiny on the CPU."
    )
    parser.add_argument("--data", type=Path, help="Read this, in place of synthetic examples.")
    parser.add_argument("--jobs", type=int, help="How many cases may start up side by side.")
    parser.add_argument("--minutes", type=float, help=f"The time limit; by default {_MINUTES}.")
    given = parser.parse_args()
    for subject in given.subjects:
        if ":" not in subject or (subject.startswith("resnet50") and subject not in RESNETS):
            parser.error(f"'{subject}' should be STAGE:PRESET, or one of {', '.join(RESNETS)}")
    if given.data and (not given.subjects or set(given.subjects) & set(RESNETS)):
        parser.error("with --data, name the STAGE:PRESET that reads it, such as stage2:nyu")
    for flag, value in (("--jobs", given.jobs), ("--minutes", given.minutes)):
        if value is not None and not value > 0:
            parser.error(f"{flag} should be above 0, not {value}")
    return given


def _chosen_cases(named: list[str], is_brief: bool) -> list[Case]:
    if named:
        return cases_of(list(dict.fromkeys(named)))
    if is_brief:  # compiling ResNet-50 for a CPU would take most of the time
        return [case for case in cases_of([*BRIEF]) if not (case.mixed and case.subject in RESNETS)]
    has_torch = importlib.util.find_spec("torch") is not None
    return cases_of([subject for subject in SUBJECTS if subject != TORCH or has_torch])


def _first_gpu() -> str:
    """Return the GPU's name and the number of cores, or exit with the reason why there is none."""
    load_tensorflow()
    from graphkit.devices.gpus import gpu_names, missing_gpu_cause

    if not (names := gpu_names()):
        sys.exit(
            f"TensorFlow finds no GPU. {missing_gpu_cause()} To rehearse on the CPU, add "
            "--rehearse all."
        )
    return f"{names[0]} with {core_count()} cores"


if __name__ == "__main__":
    main()
