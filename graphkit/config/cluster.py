"""The cluster's description and the consent to open a port. Nothing here imports TensorFlow."""

import json
import os
from collections.abc import Collection

from graphkit.errors import InputError, name_some
from graphkit.notices import warn

#: "master" is the older name of "chief", which Google's ML Engine and Kubeflow also set.
_LEADERS = ("chief", "master")
_JOBS = (*_LEADERS, "worker", "ps")
_EVALUATOR = "evaluator"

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
    """Return the addresses in TF_CONFIG and this task's index in them.

    The chief or master comes first, then the workers, then the parameter servers. The list is empty
    if there is no cluster, and the index is None if no task is named.
    """
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        content = json.loads(text or "{}")
        jobs = {
            job: _tasks(given) for job, given in (content.get("cluster") or {}).items() if given
        }
        task = content.get("task") or {}
        job = task.get("type")
        index = None if task.get("index") is None else int(task["index"])
        if not isinstance(job, str | None):
            raise TypeError
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f"TF_CONFIG is {text[:200]!r}. Unset it, or make it JSON such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    if job == _EVALUATOR:
        raise InputError(
            "TF_CONFIG makes this task the evaluator, which takes no part in training: the first "
            "task validates by itself. Leave this task out, or run 'graphkit evaluate' here."
        )
    _check_jobs(jobs)
    tasks = [(name, number) for name in _JOBS for number in jobs.get(name, {})]
    addresses = [jobs[name][number] for name, number in tasks]
    if job is None and index is None:
        return addresses, None
    if not tasks:
        if index or job not in (None, *_LEADERS, "worker"):
            raise InputError(
                f"TF_CONFIG makes this task {job} {index}, but lists no cluster. Add its "
                '"cluster", or unset TF_CONFIG to train alone.'
            )
        return [], None
    matching = [n for n, own in enumerate(tasks) if own[0] == job and index in (None, own[1])]
    if len(matching) != 1:
        listed = name_some((f"{name} {number}" for name, number in tasks), 8)
        raise InputError(
            f"TF_CONFIG's task is {json.dumps(task)[:100]}, but the tasks that train are {listed}. "
            'Name one of them by its "type" and "index".'
        )
    return addresses, matching[0]


def _tasks(given: list[str] | dict[str, str]) -> dict[int, str]:
    """Return a job's addresses by rising task index. TensorFlow takes them as a list or a dict."""
    if isinstance(given, list):
        return dict(enumerate(given))
    return dict(sorted((int(index), address) for index, address in given.items()))


def _check_jobs(jobs: Collection[str]) -> None:
    """Raise `InputError` if the names of the cluster's `jobs` leave open which task trains."""
    leaders = [job for job in _LEADERS if job in jobs]
    if len(leaders) > 1:
        raise InputError(
            "TF_CONFIG has both a chief and a master, and only one can lead. Keep one."
        )
    if unknown := [job for job in jobs if job not in (*_JOBS, _EVALUATOR)]:
        cause = f"TF_CONFIG has the job {name_some(unknown)}, which is none of {', '.join(_JOBS)}"
        if not leaders:
            raise InputError(f"{cause}, so it is unclear which task leads. Rename or remove it.")
        warn(f"{cause}. Its tasks take no part.")
