"""Which variables of a graph are moving averages of others, going by what is written to them."""

import itertools
import math
from functools import cached_property

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.weights.formulas import READS, Formula, constant_value, formulas
from graphkit.weights.wiring import Wiring

#: What is tried for a number that is not worked out: it may be a decay, or a count of steps.
#: These values also choose each branch of a condition.
_GUESSES = (0.5, 7.0)
_MOST_GUESSED = 6  # unknowns of a formula, beyond which only the first guess is tried


class GraphAverages:
    """The moving averages of variables in a graph, whatever their names and their formula."""

    def __init__(self, graph_def: tf.GraphDef) -> None:
        self.wiring = Wiring(graph_def)
        #: The ops of the averages' own updates.
        self._updates: set[str] = set()
        #: The variable that each average follows, by the average's name.
        self.followed: dict[str, str] = {}
        #: An average without bias, by the name of each variable that it is computed from.
        self.helpers: dict[str, str] = {}
        for formula in formulas(graph_def):
            if variable := self._followed_by(formula):
                self.followed.setdefault(formula.variable, variable)
                self._updates |= formula.ops
        for biased in [name for name in self.followed if name.endswith("/biased")]:
            owners = [n for n in self.wiring.variables if f"/{biased}".endswith(f"/{n}/biased")]
            if average := max(owners, key=len, default=""):
                self.followed[average] = self.followed.pop(biased)
                count = biased.removesuffix("biased") + "local_step"
                self.helpers |= {biased: average, count: average}

    def is_applied_to_data(self, variable: str) -> bool:
        """Return whether the graph computes with a variable and its inputs together.

        That tells a target network or batch norm's statistics from a mere copy of the weights.
        """
        pending, seen = [variable], {variable}
        while pending:
            for node in self.wiring.consumers.get(pending.pop(), ()):
                if node.name in seen or _only_stores(node.op):
                    continue
                computes = node.op not in READS and node.op not in ("Merge", "RefMerge")
                if computes and node.name in self._from_data and node.name not in self._updates:
                    return True
                seen.add(node.name)
                pending.append(node.name)
        return False

    def initial_value(self, variable: str) -> np.ndarray | None:
        """Return the array or the number that a variable starts as; None if it is no constant."""
        wiring = self.wiring
        start = wiring.nodes.get(f"{variable}/Assign")
        if start is None or len(inputs := wiring.inputs(start)) != 2:
            return None
        node = wiring.origin(inputs[1])
        return constant_value(wiring.inputs(node)[-1] if node.op == "Fill" and node.input else node)

    def _followed_by(self, formula: Formula) -> str | None:
        """Return the variable towards which `formula` moves its own part of the way, or None."""
        variables = self.wiring.variables
        if formula.variable not in variables:
            return None
        shape = variables[formula.variable].attr["shape"]
        others = sorted(variables.keys() & set(formula.unknowns) - {formula.variable})
        alike = (other for other in others if variables[other].attr["shape"] == shape)
        return next((other for other in alike if _is_mean(formula, other)), None)

    @cached_property
    def _from_data(self) -> set[str]:
        """The ops whose values depend on what is fed, read from a queue or a data set, or drawn."""
        found = {name for name, node in self.wiring.nodes.items() if _gives_data(node.op)}
        pending = list(found)
        while pending:
            for node in self.wiring.consumers.get(pending.pop(), ()):
                if node.name not in found and not _only_stores(node.op):
                    found.add(node.name)
                    pending.append(node.name)
        return found


def _is_mean(formula: Formula, other: str) -> bool:
    """Return whether `formula` can give a mean of its own variable and the variable `other`.

    It is tried on numbers. The two shares must be positive, and add up to 1.
    """
    rest = [name for name in formula.unknowns if name not in (formula.variable, other)]
    tried = _GUESSES if len(rest) <= _MOST_GUESSED else _GUESSES[:1]
    for guesses in itertools.product(tried, repeat=len(rest)):
        values = dict(zip(rest, guesses, strict=True))
        share, mixed = (
            formula.result(values | {formula.variable: old, other: new})
            for old, new in ((0.0, 1.0), (3.0, 7.0))
        )
        if 0 < share < 1 and math.isclose(mixed, 3 + 4 * share, rel_tol=1e-5):
            return True
    return False


def _gives_data(op: str) -> bool:
    return op.startswith(("Placeholder", "IteratorGetNext", "QueueDequeue", "Random", "PyFunc"))


def _only_stores(op: str) -> bool:
    """Return whether ops of this type write their inputs to a variable, a file or a summary."""
    return op.startswith(("Assign", "Save", "Restore")) or "Summary" in op
