"""How much of the host's memory a trial may take."""

from contextlib import suppress
from pathlib import Path

import psutil

_SHARE_OF_FREE = 0.85  # validation, saving and the odd large example need the rest
#: Each version of control groups: the limit, the statistics, and the name there of what is in use.
_CONTROL_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def memory_budget(gigabytes: float | None) -> int:
    """Return the bytes that a trial may use: `gigabytes` if given, or else most of what is free.

    A gigabyte is 10**9 bytes, and 0 counts as not given.
    """
    return int(gigabytes * 1e9 if gigabytes else _SHARE_OF_FREE * free_memory())


def free_memory(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """Return the bytes of host memory that are free, within this process's cgroup limits.

    A container or a scheduler's job may have less than the machine, which psutil misses. `root` is
    where cgroups are mounted, and `own` lists this process's.
    """
    amounts, groups = [psutil.virtual_memory().available], {Path()}
    with suppress(OSError):
        for line in own.read_text().splitlines():
            group = Path(line.rpartition(":")[2].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        for limit, statistics, used in _CONTROL_FILES:
            files = [root / Path(f).parent / group / Path(f).name for f in (limit, statistics)]
            with suppress(OSError, ValueError):  # no such group, or a limit of "max"
                most, counts = int(files[0].read_text()), files[1].read_text().split()
                amounts.append(most - int(counts[counts.index(used) + 1]))
    return max(min(amounts), 0)
