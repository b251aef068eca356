"""A model's own update as a `Rule` for the engine, with the user's `optimizer.*` keys on top."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.allowed_ops import UnfitOpError
from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.model_graph import Gradient
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.ordering import Nodes, needed_for
from graphkit.graphdef.own_training import OwnTurn
from graphkit.graphdef.program import INPUT, Program, cut, input_node
from graphkit.graphdef.replaying import DONE, NEXT_STEP, STEP, update_program
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.options import ImportedConfig
from graphkit.imported.training.global_step import training_step
from graphkit.imported.training.overrides import WITHOUT_OWN, Overrides
from graphkit.stage.turns import Backward, RuleInputs, gradient_key
from graphkit.tower.output import Tensors
from graphkit.weights.record import AVERAGE_SUFFIX

#: The prefixes of a tower's results for its rule: each loss to differentiate, and other scalars.
PASS, MEASURED = "pass/", "measured/"
_FIELD, _GRADIENT, _ROWS, _RATE = "field/", "gradient/", "rows/", "rate/"


class ModelRule:
    """The update of `turn`, replayed from the model's graph on the engine's mean gradients.

    A turn without descents only has writes to run after the config's optimiser. The variables in
    `frozen` are never written. If `one_loss`, the tower has a single loss that stands for all those
    of the turn's backward passes. The model's step grows by `stride` in each of the run's.

    Raise InputError for whatever the graph does not determine.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        turn: OwnTurn,
        config: ImportedConfig,
        frozen: Collection[str],
        one_loss: bool,
        stride: int,
    ) -> None:
        assert blueprint.own
        self._blueprint, self._graph, self._own = blueprint, blueprint.graph, blueprint.own
        self._turn, self._config, self._stride = turn, config, stride
        self.overrides = Overrides(self._own, turn, config, frozen, one_loss)
        self.description = self.overrides.describe()
        #: For each input that stands for a gradient: its tensors, and the keys that may supply it.
        self._gradients: dict[Gradient, list[tuple[str, str]]] = {}
        wanted: list[dict[str, bool]] = [{} for _ in turn.passes[: 1 if one_loss else None]]
        for index, each in enumerate(turn.passes):
            for name, gradient in each.gradients.items():
                if gradient.values in self.overrides.settings.used_gradients:
                    number = 0 if one_loss else index
                    wanted[number][name] = gradient.rows is not None
                    key = gradient_key(name, number)
                    self._gradients.setdefault(gradient, []).append((key, name))
        self.passes: Sequence[Backward] = [
            Backward(f"{PASS}{index}", own) for index, own in enumerate(wanted)
        ]
        self._ports = self._input_ports()
        #: The scalars that the update takes from the batch, by their keys in the tower's outputs.
        self.measured_ports = self._find_measured()
        self.measured: Sequence[str] = list(self.measured_ports)
        self._ports |= self.measured_ports
        chosen = self.overrides
        self._updates = [self._program(writes, {}) for writes in chosen.writes if writes]
        chosen.require_known(self._rates_with_defaults())
        self._rates = self._program([], dict(_named_rates(chosen.own_rates)), as_input=False)
        finals = {
            f"{kind}{name}": port
            for name, gradient in chosen.final_gradients.items()
            for kind, port in zip((_GRADIENT, _ROWS), gradient, strict=True)
            if port
        }
        self._finals = self._program([], finals)

    @property
    def programs(self) -> list[Program]:
        """All the programs that the rule builds."""
        return [self._rates, self._finals, *self._updates]

    def learning_rate(
        self, variables: Mapping[str, tf.Variable], step: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        if not self._turn.descents:
            return rate
        is_known = not any(name.startswith(MEASURED) for name in self._rates.inputs)
        rates = self._rate_values(variables, step, rate, {}) if is_known else []
        return rates[0] if rates else tf.constant(math.nan)

    def apply(self, given: RuleInputs) -> tf.Operation:
        chosen, done = self.overrides, list[tf.Operation]()
        inputs = self._gradient_inputs(given) | dict(given.measured)
        rates = [given.rate]
        if chosen.replaces_rates:
            rates = self._rate_values(given.variables, given.step, given.rate, given.measured)
            for index, rate in enumerate(rates):
                factors = {1.0, *chosen.multipliers.values()}
                inputs |= {_rate_input(index, factor): rate * factor for factor in factors}
        if not self._turn.descents:
            done.append(given.optimize(given.gradients, given.rate))
        elif chosen.replaces_kind:
            finals = self._run(self._finals, inputs, given.variables, given.step)
            for index, names in chosen.weights_by_rate.items():
                dense = {name: _dense(name, finals, given.variables[name]) for name in names}
                done.append(given.optimize(dense, rates[index]))
        for program in self._updates:
            with tf.control_dependencies(done):
                is_later = bool(done)
                results = self._run(program, inputs, given.variables, given.step, is_later)
            done = [results[DONE].op]
        return tf.group(done)

    def _rate_values(
        self,
        variables: Mapping[str, tf.Variable],
        step: tf.Tensor,
        rate: tf.Tensor,
        measured: Tensors,
    ) -> list[tf.Tensor]:
        """Return a float32 scalar for each of the optimiser's rates; `rate` is the config's."""
        if given := self.overrides.given_rates(step, rate):
            return given
        results = self._run(self._rates, measured, variables, step)
        return [tf.cast(value, tf.float32) for key, value in results.items() if key != DONE]

    def _gradient_inputs(self, given: RuleInputs) -> dict[str, tf.Tensor]:
        """Return the inputs that stand for gradients. A weight without one gets zeros."""
        inputs = {}
        for number, (gradient, sources) in enumerate(self._gradients.items()):
            weight = given.variables[sources[0][1]]
            found = next((given.gradients[k] for k, _ in sources if k in given.gradients), None)
            if gradient.rows is None:
                values = tf.zeros(weight.shape, weight.dtype) if found is None else found
            elif found is None:
                values = tf.zeros([0, *weight.shape[1:]], weight.dtype)
                inputs[f"{_ROWS}{number}"] = tf.zeros([0], tf.int64)
            else:
                values, inputs[f"{_ROWS}{number}"] = found.values, found.indices
            inputs[f"{_GRADIENT}{number}"] = values
        return inputs

    def _run(
        self,
        program: Program,
        inputs: Tensors,
        variables: Mapping[str, tf.Variable],
        step: tf.Tensor,
        is_later: bool = False,
    ) -> Tensors:
        """Build `program`, and return its results. If `is_later`, the step counts this update."""
        steps = {}
        if {STEP, NEXT_STEP}.intersection(program.inputs):
            own = training_step(step, variables, self._stride)
            following = own + self._stride
            steps = {STEP: following if is_later else own, NEXT_STEP: following}
        view, ports = self._graph.view, self._ports
        usual = {name: weight + AVERAGE_SUFFIX for name, weight in self._own.averaged.items()}
        variables = {n: variables[n if n in variables else usual[n]] for n in program.variables}
        typed = {
            name: _as(inputs[name], view.dtype(ports[name.partition("*")[0]]))
            for name in program.inputs
            if name not in steps
        }
        with tf.name_scope("own_optimizer"):
            return copy_program(program, typed | steps, variables, self._config.seed, step).results

    # Cutting the update out of the graph

    def _input_ports(self) -> dict[str, Port]:
        """Return the tensors that become inputs of the update, apart from measured ones."""
        ports = {_FIELD + name: port for name, port in self._blueprint.inputs.items()}
        for number, gradient in enumerate(self._gradients):
            ports[f"{_GRADIENT}{number}"] = gradient.values
            ports |= {f"{_ROWS}{number}": gradient.rows} if gradient.rows else {}
        rates = self.overrides.rates if self.overrides.replaces_rates else ()
        return ports | dict(_named_rates(rates))

    def _rates_with_defaults(self) -> list[str]:
        """Return the placeholders behind the rates whose default the loop may have overridden."""
        nodes = self._graph.view.nodes
        behind = needed_for(nodes, (port.node for port in self.overrides.own_rates), controls=False)
        given = {*self._constants, *self._blueprint.inputs.values()}
        return [
            name
            for name, node in behind.items()
            if node.op == "PlaceholderWithDefault" and Port(name) not in given
            if self._graph.view.dtype(Port(name)) != tf.bool
        ]

    def _find_measured(self) -> dict[str, Port]:
        """Return the scalars by which the update depends on the batch, other than gradients."""
        view, chosen = self._graph.view, self.overrides
        fed = view.users(port.node for port in self._blueprint.inputs.values())
        stops, found = set(self._ports.values()), dict[Port, None]()
        pending = [p for writes in chosen.writes for w in writes for p in view.nodes[w].inputs]
        pending += [*chosen.own_rates, *(g.values for g in chosen.final_gradients.values())]
        stops -= set(chosen.own_rates)
        while pending:
            if (port := pending.pop()) in stops or port.node not in fed:
                continue
            stops.add(port)
            if view.shape(port) == () and port.node not in chosen.settings.behind_gradients:
                found[port] = None
            else:
                pending += view.nodes[port.node].inputs
        return {f"{MEASURED}{index}": port for index, port in enumerate(found)}

    @cached_property
    def _edited(self) -> tuple[Nodes, Mapping[Port, Port]]:
        """The graph's nodes after the cut, with the user's clipping and multipliers in place."""
        chosen = self.overrides
        nodes, moved = cut(self._graph, self._ports, self._constants, defaults=True)
        for name, source in chosen.bypassed_clips.items():
            nodes[name] = replace(nodes[name], op="Identity", inputs=(moved.get(source, source),))
        for name, factor in chosen.multipliers.items():
            inputs = list(nodes[name].inputs)
            for index, rate in enumerate(chosen.rates):
                own = input_node(_rate_input(index, factor))
                nodes[own] = replace(nodes[moved[rate].node], name=own)
                inputs = [Port(own) if port == moved[rate] else port for port in inputs]
            nodes[name] = replace(nodes[name], inputs=tuple(inputs))
        return nodes, moved

    @property
    def _constants(self) -> dict[Port, object]:
        return {**self._blueprint.constants, **self.overrides.constants}

    def _program(
        self, writes: Sequence[str], results: Mapping[str, Port], as_input: bool = True
    ) -> Program:
        """Return the program of `writes` and `results`, after checking that it needs no feed.

        Unless `as_input`, the rates are computed by the model's own ops.
        """
        graph, own = self._graph, self._own
        nodes, moved = self._edited
        if not as_input and results:
            ports = {name: port for name, port in self._ports.items() if not name.startswith(_RATE)}
            nodes, moved = cut(graph, ports, self._constants, defaults=True)
        ends = {key: moved.get(port, port) for key, port in results.items()}
        try:
            program = update_program(graph, nodes, set(writes), ends, own.clocks, own.follows)
        except UnfitOpError as error:
            raise InputError(f"{error} {WITHOUT_OWN}") from None
        if fields := [n for n in program.of_type([INPUT]) if n.startswith(f"<{_FIELD}")]:
            raise InputError(
                f"The optimiser of {graph.label} uses the field {fields[0][len(_FIELD) + 1 : -1]} "
                f"itself, and not only its gradients, so towers cannot share it. {WITHOUT_OWN}"
            )
        self.overrides.require_known(program.of_type(["Placeholder", "PlaceholderV2"]))
        return program


def _named_rates(rates: Sequence[Port]) -> list[tuple[str, Port]]:
    """Return (the input's name, the tensor) for each of an optimiser's `rates`."""
    return [(_rate_input(index, 1.0), port) for index, port in enumerate(rates)]


def _rate_input(index: int, factor: float) -> str:
    """Return the name of the input that holds the rate number `index`, times `factor`."""
    return f"{_RATE}{index}" + (f"*{factor}" if factor != 1 else "")


def _as(value: tf.Tensor, dtype: tf.DType | None) -> tf.Tensor:
    """Cast `value` to `dtype`. A mean of counts is rounded first."""
    is_count = dtype is not None and not dtype.is_floating and value.dtype.is_floating
    return tf.cast(tf.round(value) if is_count else value, dtype or value.dtype)


def _dense(name: str, finals: Tensors, weight: tf.Variable) -> tf.Tensor:
    """Return the gradient of the weight `name` among `finals`, with any slices summed up."""
    values, rows = finals[_GRADIENT + name], finals.get(_ROWS + name)
    return values if rows is None else tf.unsorted_segment_sum(values, rows, weight.shape[0])
