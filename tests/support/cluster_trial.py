"""A client and two workers on loopback. Run inside a network namespace of its own.

Usage: cluster_trial.py FAULT ARGUMENT..., where FAULT is `kill` or `freeze`. The client's messages
go to stdout.
"""

import fcntl
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

WORKERS = "127.0.0.1:2301,127.0.0.1:2302,127.0.0.1:2303"
CLUSTER = ["--workers", WORKERS, "--trusted-network"]
GRAPHKIT = [sys.executable, "-m", "graphkit"]
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def start_worker(index):
    started.append(subprocess.Popen([*GRAPHKIT, "worker", *CLUSTER, "--index", str(index)]))
    return started[-1]


def relay(client, until=None):
    for line in client.stderr:
        sys.stdout.write(line)
        if until and until in line:
            return
    assert until is None, f"the client never said {until!r}"


def raise_loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))


if __name__ == "__main__":
    raise_loopback()
    fault, *arguments = sys.argv[1:]
    started = []
    try:
        first = start_worker(1)
        client = subprocess.Popen(
            [*GRAPHKIT, "train", *CLUSTER, *arguments], stderr=subprocess.PIPE, text=True
        )
        started.append(client)
        relay(client, "task 2 (127.0.0.1:2303)")  # not started yet
        second = start_worker(2)
        relay(client, "validation at step")
        checkpoints = Path(arguments[arguments.index("--run-dir") + 1], "checkpoints")
        while not list(checkpoints.glob("model*.json")):  # the first validation is saved as best
            time.sleep(0.005)
        second.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        relay(client, "No answer from task 2")
        if fault == "kill":
            second = start_worker(2)
        else:
            second.send_signal(signal.SIGCONT)
        relay(client)
        assert client.wait() == 0
        for worker in (first, second):
            worker.send_signal(signal.SIGINT)
            assert worker.wait(30) == 130
    finally:
        for process in started:
            process.kill()
