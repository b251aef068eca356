"""`graphkit worker`."""

import os
import signal
import time

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain
from graphkit.config import Config
from graphkit.config.cluster import cluster_from_environment, require_trust
from graphkit.config.limits import MAX_THREADS
from graphkit.config.resolve import validate_config
from graphkit.errors import InputError, counted
from graphkit.notices import warn
from graphkit.runtime import load_tensorflow


@click.command("worker")
@click.option(
    "--workers",
    metavar="HOST:PORT,...",
    callback=options.split_addresses,
    help="Every task of the cluster, as given to train. Default: from TF_CONFIG.",
)
@click.option("--index", type=int, help="This task's place in --workers, from 1.")
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), help="Per op; default every core.")
@click.option(
    "--num-gpus", "gpus", type=click.IntRange(0), help="GPUs to open; default all that are visible."
)
@options.trust_option
def command(
    workers: list[str] | None,
    index: int | None,
    threads: int | None,
    gpus: int | None,
    trusted_network: bool,
) -> None:
    """Serve one task of a cluster until Ctrl-C.

    It loads its own share of the data if that is at the same path here. It needs no run folder.
    """
    if not workers:
        workers, place = cluster_from_environment()
        if index is None and place == 0:
            raise InputError(
                "TF_CONFIG makes this task the first. Run 'graphkit train' here instead."
            )
        index = place if index is None else index
    if not workers or index is None:
        raise click.UsageError("Give --workers and --index, or set TF_CONFIG.")
    layer = {"stage": "", "devices": {"workers": workers}}
    addresses = validate_config(Config, [("--workers", layer)]).devices.workers
    if not 0 < index < len(addresses):
        raise InputError(
            f"--index {index} is not among the workers 1 to {len(addresses) - 1}. "
            "Task 0 is 'graphkit train' itself."
        )
    require_trust(trusted_network)
    load_tensorflow()
    from graphkit.devices.gpus import gpu_count, require_gpus, unused_gpu_cause
    from graphkit.devices.server import start_server
    from graphkit.training.workers import Worker

    if gpus is not None:
        require_gpus(gpus)
    elif not (gpus := gpu_count()) and (cause := unused_gpu_cause()):
        warn(f"This task has no GPU, although the machine has an NVIDIA driver. {cause}")
    Worker(index).offer()

    # `Server.join` ignores Ctrl-C, and a server that is busy cannot be shut down: just leave.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, frame: os._exit(128 + received))
    start_server(addresses, index, trusted_network=trusted_network, gpus=gpus, threads=threads)
    console(stderr=True).print(
        plain(f"Task {index} is serving at {addresses[index]}, with {counted(gpus, 'GPU')}.")
    )
    while True:
        time.sleep(1)  # a signal that lands on one of TensorFlow's threads would not end `pause`
