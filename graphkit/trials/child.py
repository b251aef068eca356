"""The child process of a trial. It reports as it goes, so that a crash has a known place."""

import json
import os
import re
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphkit.runtime import is_out_of_memory, load_tensorflow, own_process, tune_allocator

_UPDATES = 2  # the second step's peak memory includes what the first left allocated
#: A full GPU is not always a ResourceExhaustedError. A copy to it fails with the first text, and
#: cuDNN's search for an algorithm, cuBLAS and the driver quote the others in errors of other types.
_GPU_IS_FULL = re.compile(
    "Dst tensor is not initialized|RESOURCE_EXHAUSTED|STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
)


def main(settings: Path, reports: Path) -> None:
    """Train two steps with the JSON config in `settings`, appending JSON lines to `reports`.

    Besides what `_train` reports, a line has "peak_bytes" after a success. After a failure it has
    "error" and "out_of_memory", and the process exits with status 1.
    """

    def report(**facts: Any) -> None:
        with reports.open("a") as file:
            file.write(json.dumps(facts) + "\n")

    threading.Thread(target=_leave_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # the kernel's out-of-memory killer should choose this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        _train(json.loads(settings.read_text()), report)
    except Exception as error:
        causes = filter(None, [error, error.__cause__])
        report(error=str(error) or repr(error), out_of_memory=any(map(_lacks_memory, causes)))
        sys.exit(1)
    with suppress(OSError):  # `getrusage` would count the parent's peak too
        if peak := re.search(r"VmHWM:\s*([0-9]+)", Path("/proc/self/status").read_text()):
            report(peak_bytes=1024 * int(peak[1]))


def _lacks_memory(error: BaseException) -> bool:
    return is_out_of_memory(error) or bool(_GPU_IS_FULL.search(str(error)))


def _leave_with_parent() -> None:
    """Block until the parent closes standard input, and then exit this process."""
    os.read(0, 1)
    os._exit(1)


def _train(settings: dict[str, Any], report: Callable[..., None]) -> None:
    """Take two steps with the nested `settings`, passing each phase and result to `report`.

    `report` is called with JSON values as keywords: `phase`, `gpus` (their names), `no_gpu_cause`,
    `device`, and finally the first step's `loss` and the second's `seconds`.
    """
    report(phase="loading TensorFlow")
    own_process()
    tune_allocator(low_memory=settings["devices"]["recompute"])
    load_tensorflow()
    from graphkit.config.resolve import validate_config
    from graphkit.devices import gpus
    from graphkit.devices.placement import Placement
    from graphkit.graph.build import build_graph
    from graphkit.graph.runner import trial_runner
    from graphkit.stage.registry import config_class
    from graphkit.stage.settings import fit_to_data
    from graphkit.stage.trusted_settings import trust_parents_config
    from graphkit.tower.determinism import deterministic_if

    trust_parents_config(settings)
    names = gpus.gpu_names()
    report(gpus=names, no_gpu_cause=None if names else gpus.missing_gpu_cause())
    report(phase="building the graph")
    stage = fit_to_data(validate_config(config_class(settings["stage"]), [("", settings)]))
    config = stage.config
    with deterministic_if(config.devices.deterministic):
        graph = build_graph(stage, Placement.on_this_machine(config.devices))
        report(phase="taking a step", device=graph.placement.describe())
        with trial_runner(graph, stage, stage.training_data().train) as runner:
            results = [runner.advance() for _ in range(_UPDATES)]
    report(loss=results[0].scalars["loss"], seconds=results[-1].seconds)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
