"""Tasks on TensorFlow's own distributed runtime: starting one, and finding those that are lost."""

import functools
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import grpc
import tensorflow.compat.v1 as tf

from graphkit.config.cluster import require_trust
from graphkit.devices.gpus import use_gpus
from graphkit.devices.placement import JOB, WORKER_CPU_DEVICES
from graphkit.errors import InputError

#: What a step raises when a task was killed, was restarted, or does not answer.
TASK_FAULTS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)
_PROBE_SECONDS = 3.0


@functools.cache  # a server cannot be stopped, so a second stage or run reuses the first's
def start_server(
    workers: tuple[str, ...], index: int, *, trusted_network: bool, gpus: int, threads: int | None
) -> tf.train.Server:
    """Serve task `index` of the cluster in this process, until the process ends.

    `workers` has each task's "host:port". The server opens the first `gpus` GPUs and uses `threads`
    threads per op (None: TensorFlow's default). It refuses to start unless `trusted_network`.
    """
    require_trust(trusted_network)
    port = int(workers[index].rpartition(":")[2])
    try:
        socket.create_server(("", port)).close()  # gRPC would not say why it cannot start
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} for task {index}: {error.strerror}. "
            "End the program that holds it, or choose another port in --workers."
        ) from None
    config = tf.ConfigProto(
        device_count={"CPU": WORKER_CPU_DEVICES}, intra_op_parallelism_threads=threads or 0
    )
    use_gpus(config, gpus)
    return tf.train.Server({JOB: list(workers)}, JOB, index, config=config)


def unresponsive_tasks(workers: Sequence[str]) -> list[str]:
    """Return the tasks after the first that do not answer a probe, as "task 1 (host:port)".

    `workers` has the "host:port" of every task in order, including the first.
    """
    with ThreadPoolExecutor(len(workers)) as pool:
        answers = list(pool.map(_answers, workers[1:]))
    return [f"task {i} ({workers[i]})" for i, answer in enumerate(answers, 1) if not answer]


def _answers(address: str) -> bool:
    """Return whether a gRPC server at "host:port" completes a handshake within a few seconds."""
    # A frozen process still accepts connections, but cannot finish gRPC's handshake.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        ready = grpc.channel_ready_future(channel)
        try:
            ready.result(_PROBE_SECONDS)
        except grpc.FutureTimeoutError:
            ready.cancel()
            return False
    return True
