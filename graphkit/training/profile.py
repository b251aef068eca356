"""What a traced step spent its time on."""

import re
from collections import Counter
from pathlib import Path

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.formats.files import write_atomically
from graphkit.training.events import Profiled

_TOWER = re.compile(r"^tower_[0-9]+/(gradients(_[0-9]+)?/(tower_[0-9]+/)?)?")
_SCOPE_DEPTH = 2
_SCOPES_SHOWN = 12


def write_trace(trace: tf.RunMetadata, path: Path) -> Profiled:
    """Write a Chrome trace to `path`, and return the costliest scopes, summed over all towers."""
    path.parent.mkdir(exist_ok=True)
    text = tf_private.Timeline(trace.step_stats).generate_chrome_trace_format()
    write_atomically(path, text.encode())
    microseconds: Counter[str] = Counter()
    for device in trace.step_stats.dev_stats:
        # Other rows repeat the same work: the host's threads, and a GPU's streams one by one.
        if re.search(r"/device:(CPU:[0-9]+|GPU:[0-9]+/stream:all)$", device.device):
            for node in device.node_stats:
                microseconds[_scope(node.node_name)] += node.all_end_rel_micros
    costliest = microseconds.most_common(_SCOPES_SHOWN)
    return Profiled(path, [(scope, total / 1e6) for scope, total in costliest])


def _scope(node: str) -> str:
    """Return the scope under which a node's time is counted, without its tower's prefix."""
    parts = _TOWER.sub("", node.partition(":")[0]).split("/")
    scope = "/".join(parts[: min(_SCOPE_DEPTH, len(parts) - 1) or 1])
    return f"{scope} (backward)" if "/gradients" in node else scope
