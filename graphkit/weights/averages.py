"""Finding the moving averages of weights in another program's checkpoint.

The graph says which variables are averages, and its Saver says under which keys they are stored.
Names decide only for what the graph does not show.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.errors import name_some
from graphkit.weights.base import Averages, Weights
from graphkit.weights.graph_averages import GraphAverages
from graphkit.weights.partitions import PART, whole_name
from graphkit.weights.record import AVERAGE_SUFFIX, MODEL_ROLES, Role
from graphkit.weights.wiring import Wiring

_AVERAGE_NAME = re.compile(r"(.+)/(ExponentialMovingAverage|EMA|ema)(_[0-9]+)?")
#: A Saver, as the checkpoint key of each variable that it restores.
Saver = Mapping[str, str]


def with_averages(weights: Weights, meta: tf.MetaGraphDef | None) -> Weights:
    """Return `weights` with their `averages` found, and those entries in the role "average".

    `meta` is the graph that they were saved from, if it is known. Where its Saver swapped weights
    and averages, each gets its own name back.
    """
    meta = meta or tf.MetaGraphDef()
    graph = GraphAverages(meta.graph_def)
    savers = _savers(graph.wiring)
    writer, doubt = _writer(savers, meta.saver_def.restore_op_name, weights, graph.followed)
    followed = _named_averages(graph.wiring.variables) | graph.followed
    # An average that the model computes with is one of its own variables, as in a target network.
    own = {name for name, weight in followed.items() if _is_models_own(graph, name, weight)}
    pairs = {name: weight for name, weight in followed.items() if name not in own}
    weights, keys = _under_own_names(weights, writer, pairs)

    found = defaultdict[str, set[str]](set)
    for average, weight in pairs.items():
        if keys[average] in weights and keys[weight] in weights:
            found[keys[weight]].add(keys[average])
    known = {keys[name] for name in graph.wiring.variables}
    restored = _restored_averages(savers.values(), weights)
    for average, weight in (_named_averages(weights) | restored).items():
        if average not in known or (average in restored and average == keys[weight]):
            found[weight].add(average)
    entries = weights.entries
    averages = {
        weight: sorted(k for k in of_weight if entries[k].shape == entries[weight].shape)
        for weight, of_weight in found.items()
    }
    roles: dict[str, Role] = {keys[name]: "slot" for name in graph.helpers}
    roles |= {keys[name]: "statistic" for name in own if name.endswith(AVERAGE_SUFFIX)}
    roles |= {key: "average" for weight in averages for key in averages[weight] if key != weight}
    entries = {name: e._replace(role=roles.get(name, e.role)) for name, e in entries.items()}

    used = {w: of for w, of in averages.items() if of and entries[w].role in MODEL_ROLES}
    # Of several averages, the program's own choice is the one that a Saver loads as the weight.
    used = {w: [key for key in of if key in restored] or of for w, of in used.items()}
    if scattered := _scattered(pairs, keys):
        doubt = f"holds the average of {name_some(scattered, 3)} in slices under several names"
    starts = {keys[w]: graph.initial_value(w) for w in pairs.values() if not PART.fullmatch(w)}
    return replace(weights, entries=entries, averages=Averages(used, starts, doubt))


def swapped_variables(saver: Saver, followed: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the (average, weight) pairs of variables that `saver` stores under each other's names.

    `followed` gives the weight of each average.
    """
    return [
        (average, weight)
        for average, weight in followed.items()
        if weight in saver and saver.get(average) == whole_name(weight) != saver[weight]
    ]


def is_named_after(key: str, variable: str) -> bool:
    """Return whether `key` is named as a slot or an average of `variable` is, in any scope."""
    return f"/{key}".rpartition("/")[0].endswith(f"/{whole_name(variable)}")


def _named_averages(names: Collection[str]) -> dict[str, str]:
    """Map each name such as `[SCOPE/]WEIGHT/ExponentialMovingAverage` to that weight in `names`."""
    found = {}
    for name in names:
        scopes = match[1].split("/") if (match := _AVERAGE_NAME.fullmatch(name)) else []
        endings = ("/".join(scopes[start:]) for start in range(len(scopes)))
        if weight := next((ending for ending in endings if ending in names), None):
            found[name] = weight
    return found


def _is_models_own(graph: GraphAverages, average: str, weight: str) -> bool:
    """Return whether an average is a variable of the model, and so no stand-in for its weight."""
    if not graph.is_applied_to_data(average):
        return False
    # A second tower may evaluate the usual averages, beside the one that trains the weights.
    # Those are named [SCOPE/]WEIGHT/NAME.
    is_usual = f"/{average}".rpartition("/")[0].endswith(f"/{weight}")
    return not is_usual or not graph.is_applied_to_data(weight)


def _savers(wiring: Wiring) -> dict[str, Saver]:
    """Return the graph's Savers by their name scopes."""
    found = defaultdict[str, dict[str, str]](dict)
    for restore in wiring.restores():
        found[restore.assign.rpartition("/")[0]][restore.variable] = restore.key
    return dict(found)


def _writer(
    savers: Mapping[str, Saver], restore_op: str, weights: Weights, followed: Mapping[str, str]
) -> tuple[Saver, str | None]:
    """Return the Saver that wrote `weights`, and `Averages.doubt` if another may have.

    A `.meta` names its Saver's `restore_op`. In a bare graph it is one that has the same keys.
    """
    if named := savers.get(restore_op.rpartition("/")[0]):
        return named, None
    fitting = [saver for saver in savers.values() if set(saver.values()) == set(weights)]
    if len({bool(swapped_variables(saver, followed)) for saver in fitting}) > 1:
        return {}, "may have been written by a Saver that swaps weights and averages, or by another"
    return next(iter(fitting), {}), None


class _Keys(dict[str, str]):
    """The key of each variable's value. One that no Saver lists has its own name."""

    def __missing__(self, variable: str) -> str:
        return whole_name(variable)


def _under_own_names(
    weights: Weights, writer: Saver, pairs: Mapping[str, str]
) -> tuple[Weights, _Keys]:
    """Return `weights` with each weight under its own name where `writer` put its average there.

    Also return the variables' keys in the result. `pairs` gives the weight of each average. If only
    the average was saved, it is both.
    """
    keys, entries, sources = _Keys(writer), dict(weights.entries), dict[str, str]()
    for average, weight in swapped_variables(writer, pairs):
        if writer[average] in weights and writer[weight] in weights:
            keys[average], keys[weight] = writer[weight], writer[average]
            sources |= {keys[average]: writer[average], keys[weight]: writer[weight]}
    for average, weight in pairs.items():
        is_alone = weight not in writer and writer.get(average) in weights
        if is_alone and keys[weight] not in weights:
            stored = writer[average]
            entries.pop(stored, None)
            entries[keys[weight]] = weights.entries[stored]._replace(role="weight")
            keys[average], sources[keys[weight]] = keys[weight], stored
    return replace(weights, entries=entries, read=lambda n: weights.read(sources.get(n, n))), keys


def _restored_averages(savers: Iterable[Saver], weights: Weights) -> dict[str, str]:
    """Map each key that a Saver loads in place of a stored weight to that weight's name.

    Such a Saver is made from `variables_to_restore`, for evaluation.
    """
    return {
        key: whole_name(variable)
        for saver in savers
        for variable, key in saver.items()
        if key in weights and whole_name(variable) in weights and is_named_after(key, variable)
    }


def _scattered(pairs: Mapping[str, str], keys: _Keys) -> list[str]:
    """Return the partitioned weights whose parts' averages were not saved as one whole.

    TensorFlow does that to averages that were made in a variable scope.
    """
    by_part = defaultdict[str, set[str]](set)
    for average, weight in pairs.items():
        by_part[weight].add(keys[average])
    wholes = defaultdict[str, set[frozenset[str]]](set)
    for weight, of_part in by_part.items():
        wholes[keys[weight]].add(frozenset(of_part))
    return [name for name, kinds in wholes.items() if len(kinds) > 1]
