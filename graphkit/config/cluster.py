"""The cluster's description and the consent to open a port. Nothing here imports TensorFlow."""

import json
import os

from graphkit.errors import InputError

TRUST_WARNING = (
    "TensorFlow's server listens on every network interface, without authentication: "
    "anyone who can reach its port can run code as you."
)


def require_trust(trusted_network: bool) -> None:
    """Raise `InputError` unless the user gave `--trusted-network`."""
    if not trusted_network:
        raise InputError(
            f"A cluster needs --trusted-network. {TRUST_WARNING} "
            "Give the flag only where a firewall keeps all others out."
        )


def cluster_from_environment() -> tuple[list[str], int | None]:
    """Return the addresses in TF_CONFIG (chief, workers, then ps) and this task's index in them.

    The list is empty if there is no cluster, and the index is None if no task is named.
    """
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        content = json.loads(text or "{}")
        jobs = content.get("cluster", {})
        tasks = [
            (job, index, address)
            for job in ("chief", "worker", "ps")
            for index, address in enumerate(jobs.get(job, []))
        ]
        task = content.get("task")
        place = (
            [t[:2] for t in tasks].index((task["type"], task["index"])) if task and tasks else None
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"TF_CONFIG is {text[:200]!r}. Unset it, or make it JSON such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    return [address for *_, address in tasks], place
