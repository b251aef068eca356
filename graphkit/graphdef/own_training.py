"""How a graph trains itself: its optimisers, their order, and the other writes that go with each.

Nothing here knows any kind of optimiser. A write to a weight that depends on a gradient is an
optimiser's, and the graph's edges say which other writes run with it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import tensorflow.compat.v1 as tf

from graphkit.graphdef.backward import backward_passes
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.model_graph import APPLIES, BackwardPass, ModelGraph
from graphkit.graphdef.ordering import needed_for, sources, topologically_sorted
from graphkit.graphdef.stand_ins import RANDOM_OPS
from graphkit.weights.record import AVERAGE_SUFFIX

_ASSIGNS = ("Assign", "AssignVariableOp")
#: Ops by which a write keeps a weight within bounds, or at a norm.
_PROJECTIONS = frozenset(["Minimum", "Maximum", "ClipByValue", "Relu", "Sqrt", "Rsqrt"])


@dataclass(eq=False)
class OwnTurn:
    """The ops that one `Session.run` of the model's own training loop runs, by name."""

    #: The backward passes that it uses.
    passes: list[BackwardPass]
    #: The writes that move weights by their gradients.
    descents: list[str]
    #: The other writes of its update, such as slots, constraints and averages of weights.
    companions: list[str] = field(default_factory=list)
    #: Constraints and averages that the loop would run by themselves, after the update.
    afterwards: list[str] = field(default_factory=list)
    #: The writes that belong to the forward pass, such as moving statistics.
    statistics: list[str] = field(default_factory=list)
    name: str = ""

    @property
    def writes(self) -> list[str]:
        """All the writes of the turn."""
        return [*self.descents, *self.companions, *self.afterwards, *self.statistics]


class OwnTraining:
    """The turns of `graph`'s own optimisers, in the order in which they were built."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph, self._passes = graph, backward_passes(graph)
        view, self._ran = graph.view, graph.code.ran if graph.code else ()
        self._nodes = topologically_sorted(needed_for(view.nodes, view.nodes))
        added = graph.code.constraints if graph.code else ()
        #: The writes that a training loop might run: all but those that give starting values.
        self.writes = [
            name
            for name in self._nodes
            if name in graph.writes and name not in added and not self._is_start(name)
        ]
        # Sets of writes are the bits of an integer, so that one pass over the graph serves all.
        self._bits = {name: 1 << index for index, name in enumerate(self.writes)}
        self._after = dict.fromkeys(self._nodes, 0)
        for name, node in self._nodes.items():
            for source in sources(node):
                self._after[name] |= self._after[source] | self._bits.get(source, 0)

    def follows(self, op: str, write: str) -> bool:
        """Return whether the op `op` runs only after the write `write`, by any kind of edge."""
        return bool(self._after.get(op, 0) & self._bits.get(write, 0))

    @cached_property
    def turns(self) -> list[OwnTurn]:
        """The turns. Optimisers that descend together on different weights share one."""
        turns: list[OwnTurn] = []
        for descents in self._optimisers():
            passes = self._passes_of(descents)
            if partner := next((t for t in turns if self._descend_together(t, descents)), None):
                partner.descents += descents
                partner.passes += [each for each in passes if each not in partner.passes]
            else:
                turns.append(OwnTurn(passes, descents))
        taken = {name for turn in turns for name in turn.descents}
        for write in self.writes if turns else ():
            if write not in taken and not self._is_ignored(write):
                self._attach(write, turns)
        for turn, name in zip(turns, self._names(turns), strict=True):
            turn.name = name
        return turns

    @cached_property
    def unexplained(self) -> list[str]:
        """The optimiser ops that are in no turn, because no backward pass leads to them."""
        found = {name for descents in self._optimisers(all_built=True) for name in descents}
        applies = (name for name in self.writes if APPLIES.fullmatch(self._nodes[name].op))
        return [name for name in applies if name not in found]

    @cached_property
    def clocks(self) -> set[str]:
        """The variables that count steps: the global step, and a counter that turns share."""
        graph = self.graph
        named = {*graph.collection(tf.GraphKeys.GLOBAL_STEP), tf.GraphKeys.GLOBAL_STEP}
        counted = [graph.writes[name] for name in self.writes]
        return {name for name in graph.steps if name in named or counted.count(name) > 1}

    @cached_property
    def standalone(self) -> list[str]:
        """The constraints and averages of weights that are tied to no optimiser."""
        found = []
        for write in self.writes:
            if not self._peers[write] & self._descent_bits and write not in self.from_data:
                found += [write] if self.is_average(write) or self._is_projection(write) else []
        return found

    def is_statistic(self, write: str) -> bool:
        """Return whether a write belongs to the forward pass, and not to an optimiser's update."""
        variable = self.graph.writes[write]
        if self._gradients[write] & self._outer or variable in self._weights:
            return False
        return not self.is_average(write) and (write in self.from_data or write in self._forward)

    def is_optimisers(self, write: str) -> bool:
        """Return whether a write is some optimiser's step, whether or not a turn takes it."""
        return bool(
            self._bits[write] & self._descent_bits or APPLIES.fullmatch(self._nodes[write].op)
        )

    def loads(self, write: str) -> bool:
        """Return whether a write only stores a constant or a fed value in its variable."""
        node = self._nodes[write]
        if node.op not in _ASSIGNS:
            return False
        source = self._nodes[node.inputs[1].node]
        return source.op.startswith("Placeholder") or source.name not in self._computed

    # Finding the optimisers

    @cached_property
    def _weights(self) -> set[str]:
        return {name for each in self._passes for name in each.gradients}

    @cached_property
    def _gradients(self) -> dict[str, int]:
        """For each op, the backward passes whose gradients it works on, as bits."""
        graph, found = self.graph, dict.fromkeys(self._nodes, 0)
        starts = defaultdict[object, int](int)
        for index, each in enumerate(self._passes):
            for gradient in each.gradients.values():
                starts[gradient.values] |= 1 << index
        slot_writes = defaultdict[str, list[str]](list)
        for name, node in self._nodes.items():
            for port in node.inputs:
                if port in starts:
                    found[name] |= starts[port]
                elif graph.writes.get(port.node) not in self._weights:
                    found[name] |= found[port.node]
                # A slot that is read after its update passes the gradient on, without an edge.
                variable = slot_writes and graph.view.variable_behind(port)
                for write in slot_writes.get(variable or "", ()):
                    found[name] |= found[write] if self.follows(name, write) else 0
            if found[name] and name in self._bits and graph.writes[name] not in self._weights:
                slot_writes[graph.writes[name]].append(name)
        return found

    def _descents_by_pass(self) -> Iterator[tuple[str, int]]:
        """Yield each write of a weight that uses that weight's gradient, with its passes' bits."""
        for write in self.writes:
            weight = self.graph.writes[write]
            own = sum(1 << i for i, each in enumerate(self._passes) if weight in each.gradients)
            if self._gradients[write] & own:
                yield write, self._gradients[write]

    @cached_property
    def _outer(self) -> int:
        """The bits of the passes that move weights. Others are part of a loss, as in a penalty."""
        used = 0
        for _, passes in self._descents_by_pass():
            used |= passes
        for index, each in enumerate(self._passes):
            if each.loss and used >> index & 1:
                used &= ~self._gradients[each.loss.node]
        return used

    @cached_property
    def _descent_bits(self) -> int:
        return self._bits_of(write for write, _ in self._descents_by_pass())

    def _optimisers(self, all_built: bool = False) -> list[list[str]]:
        """Return the descents of each optimiser; unless `all_built`, only of those that are run."""
        code, found = self.graph.code, defaultdict[object, list[str]](list)
        for write, passes in self._descents_by_pass():
            if all_built or not (code and code.runs_only_returned) or self._is_returned(write):
                found[self.scope_of(write), passes & self._outer].append(write)
        return list(found.values())

    def scope_of(self, descent: str) -> str:
        """Return the name scope of the optimiser that built a descent, or "" if it has none."""
        weight = re.escape(self.graph.writes[descent])
        scope = re.match(rf"(.+)/update_{weight}(_[0-9]+)?/", descent)
        return scope[1] if scope else ""

    def _passes_of(self, descents: Iterable[str]) -> list[BackwardPass]:
        used = 0
        for write in descents:
            used |= self._gradients[write] & self._outer
        return [each for index, each in enumerate(self._passes) if used >> index & 1]

    def _descend_together(self, turn: OwnTurn, descents: Sequence[str]) -> bool:
        """Return whether the optimiser of `descents` belongs to `turn`, as one with another rate.

        It does if it moves other weights, by the same pass or by the same loss in the same run.
        """
        weights = {self.graph.writes[write] for write in descents}
        if any(self.graph.writes[write] in weights for write in turn.descents):
            return False
        passes, others = self._passes_of(descents), self._bits_of(turn.descents)
        if any(each in turn.passes for each in passes):
            return True
        same_loss = {each.loss for each in passes} == {each.loss for each in turn.passes}
        in_sequence = self._after[descents[0]] & others
        return same_loss and bool(self._peers[descents[0]] & others) and not in_sequence

    # Placing the other writes

    @cached_property
    def _peers(self) -> dict[str, int]:
        """For each op, the writes that some op runs together with it, as bits."""
        found = {name: after | self._bits.get(name, 0) for name, after in self._after.items()}
        for name in reversed(self._nodes):
            for source in sources(self._nodes[name]):
                found[source] |= found[name]
        return found

    def _attach(self, write: str, turns: Sequence[OwnTurn]) -> None:
        """Add a write to each of the `turns` in which the model's own loop would run it."""
        bits = [self._bits_of(turn.descents) for turn in turns]
        earlier = [t for t, own in zip(turns, bits, strict=True) if self._after[write] & own]
        later = [t for t in turns if any(self.follows(d, write) for d in t.descents)]
        # Of optimisers that wait for each other in one run, only the first waits for the write.
        later = [
            t for t in later if not any(self.follows(t.descents[0], o.descents[0]) for o in later)
        ]
        beside = [t for t, own in zip(turns, bits, strict=True) if self._peers[write] & own]
        chosen = earlier[-1:] or later
        if not chosen and (beside or self._is_returned(write)):
            chosen = self._concerned(write, beside or turns)[-1:] or [(beside or turns)[-1]]
        if not chosen and self._gradients[write] & self._outer:  # a slot of a returned list of ops
            chosen = [t for t in turns if t.passes == self._passes_of([write])][:1]
        # A write that nothing orders against the update would undo it, or would never see it.
        is_apart = not (earlier or later or self._gradients[write] & self._outer)
        is_late = is_apart and (self.graph.writes[write] in self._weights or not beside)
        for turn in chosen:
            own = turn.afterwards if is_late else turn.companions
            (turn.statistics if self.is_statistic(write) else own).append(write)
        runs_any = not (self.graph.code and self.graph.code.runs_only_returned)
        if not chosen and runs_any and write in self.standalone:
            movers = self._concerned(write, turns)
            for turn in (movers or turns)[-1:] if self.is_average(write) else movers:
                turn.afterwards.append(write)

    def _concerned(self, write: str, turns: Sequence[OwnTurn]) -> list[OwnTurn]:
        """Return the `turns` that move the weight which a write constrains or averages."""
        variable = self.graph.writes[write].removesuffix(AVERAGE_SUFFIX)
        return [t for t in turns if any(self.graph.writes[d] == variable for d in t.descents)]

    def _is_ignored(self, write: str) -> bool:
        """Return whether a write is to the step, to a `tf.metrics` total, or an unused descent."""
        variable = self.graph.writes[write]
        return (
            self.is_optimisers(write) or variable in self.clocks or variable in self._metric_totals
        )

    @cached_property
    def _metric_totals(self) -> set[str]:
        return set(self.graph.collection(tf.GraphKeys.METRIC_VARIABLES))

    def _is_returned(self, write: str) -> bool:
        ops = self.graph.code.returned_ops.values() if self.graph.code else ()
        return any(op == write or self.follows(op, write) for op in ops)

    def _is_start(self, write: str) -> bool:
        """Return whether a write initialises or restores its variable, or has been run already."""
        graph, node = self.graph, self._nodes[write]
        known = graph.variable_definitions.get(graph.writes[write])
        if write in self._ran or (known and known.initializer_name.partition(":")[0] == write):
            return True
        if node.op not in _ASSIGNS:
            return False
        source = self._nodes[node.inputs[1].node]
        while source.op in ("Identity", "Reshape"):
            source = self._nodes[source.inputs[0].node]
        return source.op.startswith("Restore") or write == f"{graph.writes[write]}/Assign"

    def is_average(self, write: str) -> bool:
        """Return whether a write moves the exponential moving average of a variable."""
        variable = self.graph.writes[write]
        averaged = variable.removesuffix(AVERAGE_SUFFIX)
        return averaged != variable and averaged in self.graph.variables and not self.loads(write)

    def _is_projection(self, write: str) -> bool:
        """Return whether a write bounds or normalises a weight, as a WGAN's clipping does."""
        node, variable = self._nodes[write], self.graph.writes[write]
        if node.op not in _ASSIGNS or not self.graph.variables[variable].trainable:
            return False
        needed = needed_for(self._nodes, [node.inputs[1].node], controls=False)
        ops = {each.op for each in needed.values()}
        is_bound = bool(ops & _PROJECTIONS) and not ops & RANDOM_OPS.keys()
        return is_bound and needed.keys() & self.graph.variables.keys() == {variable}

    @cached_property
    def _losses(self) -> list[str]:
        passes = (each for i, each in enumerate(self._passes) if self._outer >> i & 1)
        return [each.loss.node for each in passes if each.loss]

    @cached_property
    def from_data(self) -> set[str]:
        """The ops whose values depend on the batch. A rate that is fed does not count."""
        view = self.graph.view
        inputs = {node.name for node in likely_inputs(view)}
        if self._losses:
            inputs &= view.ancestors(self._losses)
        return self.graph.view.users(inputs)

    @cached_property
    def _computed(self) -> set[str]:
        """The ops whose values depend on an input or on a variable."""
        view = self.graph.view
        return self.graph.view.users(
            {*self.graph.variables, *(node.name for node in likely_inputs(view))}
        )

    @cached_property
    def _forward(self) -> set[str]:
        """The ops that a loss, UPDATE_OPS or a write of batch values needs before any descent."""
        updates = self.graph.collection(tf.GraphKeys.UPDATE_OPS)
        fed = [write for write in self.writes if write in self.from_data]
        ends = [*self._losses, *updates, *(w for w in fed if not self._gradients[w] & self._outer)]
        early = [name for name in ends if not self._after.get(name, 0) & self._descent_bits]
        return self.graph.view.ancestors(early)

    def _bits_of(self, writes: Iterable[str]) -> int:
        return sum(self._bits[write] for write in set(writes))

    # Naming

    def _names(self, turns: Sequence[OwnTurn]) -> list[str]:
        """Name the turns by the first of these that tells all apart.

        That is the key of the returned op, what their weights' names begin with, or their number.
        """
        returned = self.graph.code.returned_ops if self.graph.code else {}

        def key_of(turn: OwnTurn) -> str:
            keys = [key for key, op in returned.items() if self.follows(op, turn.descents[0])]
            return min(keys, key=lambda key: self._after[returned[key]].bit_count(), default="")

        def prefix_of(turn: OwnTurn) -> str:
            names = {self.graph.writes[write] for write in turn.descents}
            common = os.path.commonprefix(list(names))  # noqa: RUF071  these are not paths
            words = re.match(r"[^/.]*(?=[/.])|.*(?=_)" if len(names) > 1 else r"[^/.]*", common)
            return words[0] if words else common

        for naming in (key_of, prefix_of):
            names = [re.sub(r"[^\w.-]", "_", naming(t), flags=re.ASCII).strip("_.-") for t in turns]
            if all(names) and len(set(names)) == len(names):
                return names
        return [f"turn_{number}" for number in range(1, len(turns) + 1)]
