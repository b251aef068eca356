"""An estimate of how training scales to more GPUs, from a step's arithmetic and its bytes.

Nothing overlaps here: a step computes, then sums within each machine, then between machines. Each
link runs at its full rate both ways, and latency is left out.
"""

from graphkit.config import Config
from graphkit.inspection.report import Scaling, ScalingRow

#: The rates are about those of one H200 on stage2 `nyu` under XLA, and of PCIe 4 with 16 lanes.
FLOPS_PER_SECOND, GPU_LINK_BYTES_PER_SECOND = 40e12, 20e9
NETWORKS_GBIT = (10, 100)
_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_USUAL_MACHINE = 8  # GPUs


def estimate_scaling(config: Config, flops: int, weights: int, examples: int) -> Scaling:
    """Estimate the speed-up for a range of GPU counts, keeping the batch per GPU the same.

    `flops` are one tower's per step. `weights` and `examples` are the bytes of the trained weights
    and of one tower's examples per step. Each row has a count's bytes per step within and between
    machines, and its speed-up over one GPU for each network rate in Gbit/s.
    """
    options, micro_batches = config.devices, config.train.accumulate
    each = options.tower_count // options.task_count if options.tower_count > 1 else _USUAL_MACHINE
    is_shared = options.variables == "shared" or options.parameter_tasks > 1
    compute, rows = flops / FLOPS_PER_SECOND, []
    counts = {*(n for n in _COUNTS if n < each), *(each * n for n in _COUNTS), options.tower_count}
    largest = _COUNTS[-1] // each * each
    for gpus in sorted(n for n in {*counts, largest} if 0 < n <= max(largest, options.tower_count)):
        local, machines = min(gpus, each), -(-gpus // each)
        if is_shared:  # the weights go out and then the gradients come in, so the times add up
            inside = 2.0 * weights * micro_batches if gpus > 1 else 0.0
            between = inside * (machines - 1) / min(options.parameter_tasks, machines)
        else:
            inside, between = (2 * weights * (n - 1) / n for n in (local, machines))
        between += 0 if config.input.on_workers else examples * local * (machines - 1)
        before = compute + inside / GPU_LINK_BYTES_PER_SECOND
        gains = {g: gpus * compute / (before + between * 8e-9 / g) for g in NETWORKS_GBIT}
        rows.append(ScalingRow(gpus, machines, round(inside), round(between), gains))
    return Scaling(FLOPS_PER_SECOND, GPU_LINK_BYTES_PER_SECOND, rows)
