"""`inspect-graph` and `export-ckpt` on large files, and the memory estimate against real runs."""

import tempfile
import time
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import headline, peak_bytes, print_table
from graphkit.runtime import load_tensorflow

_VARIABLES, _VARIABLE_SHAPE = 20, (2500, 2500)  # 500 MB
_NODES = (20_000, 200_000)
_BRIEFLY = ["--steps", "2", "--init-from", "none", "--set", "validation.examples=1"]
#: A stage and two batch sizes. Their difference leaves out the runtime's own memory.
_ESTIMATED = [
    ("stage2", (2, 18)),
    ("deeplab", (8, 136)),
    ("rpn", (32, 2080)),
    ("odometry", (4, 324)),
    ("crf-finetune", (2, 34)),
    ("stage1", (4, 132)),
]


def write_checkpoint(prefix: Path) -> None:
    import tensorflow.compat.v1 as tf

    values = np.random.default_rng(0).random(_VARIABLE_SHAPE, np.float32)
    names = [f"layer{number}/weights" for number in range(_VARIABLES)]
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=[tf.constant(values)] * len(names),
    )


def inspection_seconds(path: Path, nodes: int) -> float:
    import tensorflow.compat.v1 as tf

    graph_def = tf.GraphDef()
    last = graph_def.node.add(name="input", op="Placeholder").name
    for number in range(1, nodes):
        name = f"block{number // 1000}/unit{number // 10}/relu{number}"
        last = graph_def.node.add(name=name, op="Relu", input=[last]).name
    path.write_bytes(graph_def.SerializeToString())
    start = time.perf_counter()
    graphkit.inspect_file(path, check=True)
    return time.perf_counter() - start


def large_files(folder: Path) -> None:
    write_checkpoint(folder / "large")
    small, large = (inspection_seconds(folder / "graph.pb", nodes) for nodes in _NODES)
    idle = peak_bytes("-c", "import graphkit.runtime as r; r.own_process(); r.load_tensorflow()")
    listing, export = (
        (peak_bytes("-m", "graphkit", *arguments) - idle) / 1e6
        for arguments in (
            ["inspect-graph", folder / "large"],
            ["export-ckpt", folder / "large", "--output", folder / "large.h5"],
        )
    )
    rows = [
        ("Listing a 500 MB checkpoint, MB above TensorFlow's own", f"{listing:.0f}"),
        ("Exporting it to h5, the same", f"{export:.0f}"),
        ("Time for 200,000 nodes over that for 20,000", f"{large / small:.1f}"),
    ]
    print_table("Large files", ["", "Measured"], rows)


def memory_estimates(folder: Path) -> None:
    rows = []
    for stage, sizes in _ESTIMATED:
        estimated, measured = [], []
        for size in sizes:
            settings = graphkit.Settings(values={"train.batch_size": size, "devices.towers": 1})
            estimate = graphkit.inspect_stage(stage, settings).memory_estimate
            estimated.append(sum(device.total for device in estimate.values()))
            run = ["--stage", stage, "--batch-size", size, "--run-dir", folder / f"{stage}{size}"]
            measured.append(peak_bytes("-m", "graphkit", "train", "--towers", 1, *run, *_BRIEFLY))
        guess, real = (high - low for low, high in (estimated, measured))
        label = f"{stage} `small`, batch {sizes[0]} to {sizes[1]}"
        rows.append((label, f"{guess / 1e6:.0f}", f"{real / 1e6:.0f}", f"{guess / real - 1:+.0%}"))
    heading = ["Growth of peak memory", "Estimated MB", "Measured MB", "Error"]
    print_table("The memory estimate, on the CPU", heading, rows)
    errors = "; ".join(f"{label.split()[0]} {error}" for label, *_, error in rows)
    headline("Error of `inspect-graph`'s memory estimate", errors, "within 20%")


def main() -> None:
    load_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        large_files(Path(folder))
        memory_estimates(Path(folder))


if __name__ == "__main__":
    main()
