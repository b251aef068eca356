"""How a graph trains itself: its optimisers, their order, and the other writes that go with each.

Nothing here knows any kind of optimiser. A write to a weight that depends on a gradient is an
optimiser's, and the graph's edges say which other writes run with it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import tensorflow.compat.v1 as tf

from graphkit.graphdef.backward import backward_passes
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.folding import scalar_value
from graphkit.graphdef.model_graph import APPLIES, BackwardPass, ModelGraph
from graphkit.graphdef.ordering import needed_for, sources, topologically_sorted
from graphkit.graphdef.stand_ins import RANDOM_OPS
from graphkit.graphdef.turn_names import turn_names
from graphkit.weights.record import AVERAGE_SUFFIX
from graphkit.weights.wiring import ASSIGNS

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
        self._used: dict[OwnTurn, Collection[str]] = {}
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
        weights = [{self.graph.writes[write] for write in turn.descents} for turn in turns]
        names = turn_names([self._key_of(turn) for turn in turns], weights)
        for turn, name in zip(turns, names, strict=True):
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
    def stride(self) -> int | None:
        """What a run of the optimisers' ops adds to a clock, or None if that is no known number."""
        for write in (w for w in self.writes if self.graph.writes[w] in self.clocks):
            if self._peers[write] & self._descent_bits or self.is_returned(write):
                node = self._nodes[write]
                parts = (
                    self._nodes[node.inputs[1].node].inputs if node.op in ASSIGNS else node.inputs
                )
                amounts = (scalar_value(self._nodes, port) for port in parts)
                return next((int(n) for n in amounts if n is not None and n == int(n) > 0), None)
        return None

    @cached_property
    def averaged(self) -> dict[str, str]:
        """The variable of which each exponential moving average is one, by the average's name."""
        graph, found = self.graph, {}
        for write in self.writes:
            average = graph.writes[write]
            weight = graph.averages.followed.get(average)
            if (own := average.removesuffix(AVERAGE_SUFFIX)) != average and own in graph.variables:
                found[average] = own
            elif weight and self._stands_in(write, weight):
                found[average] = weight
        return found

    def _stands_in(self, write: str, weight: str) -> bool:
        """Return whether the average that `write` moves replaces `weight`, as no teacher's does."""
        average = self.graph.writes[write]
        # With another name or in a scope, TensorFlow's own has its weight's name within its own.
        if self._nodes[write].op.startswith("AssignSub") and f"/{weight}/" in f"/{average}":
            return True
        return not self.graph.averages.is_applied_to_data(average)

    @cached_property
    def finished(self) -> set[str]:
        """The optimisers' writes, and the groups that wait for them. No forward pass runs these."""
        updates = (write for turn in self.turns for write in (*turn.descents, *turn.companions))
        counts = (write for write in self.writes if self.graph.writes[write] in self.clocks)
        groups = (name for name, node in self._nodes.items() if node.op == "NoOp")
        late = (name for name in (*counts, *groups) if self._after[name] & self._descent_bits)
        return {*updates, *filter(self.is_optimisers, self.writes), *late}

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
        if node.op not in ASSIGNS:
            return False
        source = self._nodes[node.inputs[1].node]
        return source.op.startswith("Placeholder") or source.name not in self.computed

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
            if all_built or not (code and code.runs_only_returned) or self.is_returned(write):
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

        It does if it moves other weights: by the same pass, by the same loss in the same run, or
        only once the gradients of both have been computed.
        """
        weights = {self.graph.writes[write] for write in descents}
        if any(self.graph.writes[write] in weights for write in turn.descents):
            return False
        passes, others = self._passes_of(descents), self._bits_of(turn.descents)
        if any(each in turn.passes for each in passes):
            return True
        same_loss = {each.loss for each in passes} == {each.loss for each in turn.passes}
        in_sequence = self._after[descents[0]] & others
        if in_sequence or not self._peers[descents[0]] & others:
            return False
        return same_loss or (
            self._waits_for(descents[0], turn.passes) and self._waits_for(turn.descents[0], passes)
        )

    def _waits_for(self, descent: str, passes: Iterable[BackwardPass]) -> bool:
        """Return whether a descent comes after a gradient of each of `passes`."""
        before = self.graph.view.ancestors([descent])
        return all(any(g.values.node in before for g in p.gradients.values()) for p in passes)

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
        # Between two optimisers that wait for each other, a slot belongs to the one that uses it.
        users = [t for t in (*earlier, *later) if self._is_slot_of(write, t)] if earlier else []
        chosen = users[:1] if users and users[0] in later else earlier[-1:] or later
        if not chosen and (beside or self.is_returned(write)):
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

    def _is_slot_of(self, write: str, turn: OwnTurn) -> bool:
        """Return whether a write is to a variable that `turn` computes with, but to no weight."""
        if turn not in self._used:
            self._used[turn] = needed_for(self._nodes, turn.descents, controls=False).keys()
        variable = self.graph.writes[write]
        return variable in self._used[turn] and variable not in self._weights

    def _concerned(self, write: str, turns: Sequence[OwnTurn]) -> list[OwnTurn]:
        """Return the `turns` that move the weight which a write constrains or averages."""
        variable = self.averaged.get(self.graph.writes[write], self.graph.writes[write])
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

    def is_returned(self, write: str) -> bool:
        """Return whether an op that the function returned runs `write`."""
        ops = self.graph.code.returned_ops.values() if self.graph.code else ()
        return any(op == write or self.follows(op, write) for op in ops)

    def _is_start(self, write: str) -> bool:
        """Return whether a write initialises or restores its variable, or has been run already."""
        graph, node = self.graph, self._nodes[write]
        known = graph.variable_definitions.get(graph.writes[write])
        if write in self._ran or (known and known.initializer_name.partition(":")[0] == write):
            return True
        if node.op not in ASSIGNS:
            return False
        source = self._nodes[node.inputs[1].node]
        while source.op in ("Identity", "Reshape"):
            source = self._nodes[source.inputs[0].node]
        return source.op.startswith("Restore") or write == f"{graph.writes[write]}/Assign"

    def is_average(self, write: str) -> bool:
        """Return whether a write moves the exponential moving average of a variable."""
        variable = self.graph.writes[write]
        average = self.graph.averages.helpers.get(variable, variable)
        return average in self.averaged and not self.loads(write)

    def _is_projection(self, write: str) -> bool:
        """Return whether a write bounds or normalises a weight, as a WGAN's clipping does."""
        node, variable = self._nodes[write], self.graph.writes[write]
        if node.op not in ASSIGNS or not self.graph.variables[variable].trainable:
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
    def computed(self) -> set[str]:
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

    def _key_of(self, turn: OwnTurn) -> str:
        """Return the key of the returned op that runs `turn` and least else, or "" if none does."""
        returned = self.graph.code.returned_ops if self.graph.code else {}
        keys = [key for key, op in returned.items() if self.follows(op, turn.descents[0])]
        return min(keys, key=lambda key: self._after[returned[key]].bit_count(), default="")
