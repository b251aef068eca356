"""Time the modules that `lowered_step` wrote: python jax_step.py FOLDER. Needs only JAX."""

import gzip
import json
import statistics
import sys
import time
from pathlib import Path

import jax
import jax.extend
import numpy as np

_REPEATS = 5
_LOSS_TOLERANCE = {"float32": 2e-3, "mixed": 3e-2}


def main(folder: Path) -> None:
    backend = jax.extend.backend.get_backend()
    device = backend.devices()[0]
    expected = json.loads((folder / "expected.json").read_text())["loss"]
    with np.load(folder / "arguments.npz") as stored:
        arguments = [jax.device_put(stored[f"arr_{n}"], device) for n in range(len(stored))]
    print(
        f"\n| On JAX's {device.device_kind} | ms per step | Peak GB so far | Loss | TensorFlow's |"
    )
    print("| --- | --- | --- | --- | --- |")
    for precision, tolerance in _LOSS_TOLERANCE.items():
        text = gzip.decompress((folder / f"{precision}.mlir.gz").read_bytes()).decode()
        executable = backend.compile_and_load(text, [device])
        times = []
        for _ in range(_REPEATS + 1):
            start = time.perf_counter()
            results = jax.block_until_ready(executable.execute(arguments))
            times.append(time.perf_counter() - start)
        loss, peak = float(results[0]), (device.memory_stats() or {}).get("peak_bytes_in_use")
        step, memory = statistics.median(times[1:]) * 1e3, f"{peak / 1e9:.1f}" if peak else "n/a"
        print(f"| {precision} | {step:.0f} | {memory} | {loss:.4f} | {expected:.4f} |", flush=True)
        if not abs(loss - expected) <= tolerance * abs(expected):
            sys.exit(f"The {precision} loss is off by more than {tolerance:.1%}.")
    if device.platform == "cpu":
        print("\nJAX found no GPU, so these times say nothing about one.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
