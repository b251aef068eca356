"""Several runs on one client and one worker. Run inside a network namespace of its own.

The argument is JSON: each run's flags by its name. Prints what each said, and the bytes that
loopback carried in its median step.
"""

import json
import runpy
import statistics
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

WORKERS = "127.0.0.1:2301,127.0.0.1:2302"
CLUSTER = ["--workers", WORKERS, "--trusted-network"]


def loopback_bytes():
    """Every packet between the two, with its headers."""
    rows = Path("/proc/net/dev").read_text().splitlines()
    return next(int(row.split()[1]) for row in rows if row.split()[0] == "lo:")


def main(runs):
    from click.testing import CliRunner

    from graphkit import InputError
    from graphkit.cli.main import main as command
    from graphkit.runtime import load_tensorflow

    load_tensorflow()
    from graphkit.devices.placement import Placement
    from graphkit.graph.runner import Runner
    from graphkit.training import train, workers

    advance, counts, joined = Runner.advance, [], []

    def counting_advance(*given):
        counts.append(loopback_bytes())
        return advance(*given)

    def recording_join(*given):
        joined.append(given)
        return workers.join_workers(*given)

    Runner.advance, train.join_workers = counting_advance, recording_join
    results = {}
    for name, flags in runs.items():
        counts.clear()
        said = CliRunner().invoke(command, ["train", *CLUSTER, *flags], catch_exceptions=False)
        steps = [after - before for before, after in pairwise(counts)] or [0]
        text = " ".join(said.output.split())
        results[name] = {"said": text, "bytes_per_step": statistics.median(steps)}

    plan, target = joined[-1]  # as if the first task had found a GPU
    on_gpus = Placement(plan.config.devices.model_copy(update={"towers": None, "gpus": 1}))
    try:
        workers.join_workers(replace(plan, placement=on_gpus), target)
    except InputError as error:
        results["without GPU"] = str(error)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).with_name("cluster_trial.py")))["raise_loopback"]()
    worker = [sys.executable, "-m", "graphkit", "worker", *CLUSTER, "--index", "1"]
    with subprocess.Popen(worker, stdout=sys.stderr) as process:
        try:
            main(json.loads(sys.argv[1]))
        finally:
            process.kill()
