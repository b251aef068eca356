"""What the user's `optimizer.*` keys change in a model's own optimiser, or must supply to it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.graphdef.model_graph import Gradient
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.optimizer_settings import OptimizerSettings
from graphkit.graphdef.own_training import OwnTraining, OwnTurn
from graphkit.imported.options import ImportedConfig
from graphkit.schedules import learning_rate

WITHOUT_OWN = "To train by the keys optimizer.* alone, add --set model.own_optimizer=false."
_SCALARS = ("momentum", "decay", "epsilon", "beta1", "beta2", "rate_power", "l1", "l2")
#: The key that replaces each of TensorFlow's ways of clipping, and its words in a description.
_CLIPS = {
    "clip_by_global_norm": ("clip_norm", "clipping by global norm"),
    "clip_by_norm": ("clip_norm", "clipping by each norm"),
    "clip_by_value": ("clip_value", "clipping by value"),
}


class Overrides:
    """The changes to the optimiser of `turn`. The arguments are those of `ModelRule`.

    Raise InputError if a key that the user gave has no counterpart in the model's optimiser.
    """

    def __init__(
        self,
        own: OwnTraining,
        turn: OwnTurn,
        config: ImportedConfig,
        frozen: Collection[str],
        one_loss: bool,
    ) -> None:
        self._own, self._graph, self._turn, self._config = own, own.graph, turn, config
        self._options, self._frozen = config.optimizer, frozen
        self.settings = OptimizerSettings(own, turn)
        self._given = self._options.given if turn.descents else set()
        self._descents = [d for d in turn.descents if self._graph.writes[d] not in frozen]
        #: Whether the config's kind of optimiser takes the place of the model's.
        self.replaces_kind = "name" in self._given and self.settings.kinds != [self._options.name]
        #: The tensors that hold the model's rates. Layers may have different ones.
        self.rates = self.settings.ports.get("learning_rate", [])
        self._gives_rate = bool(self._given & {"learning_rate", "schedule"})
        if self._gives_rate and not (self.rates or self.replaces_kind):
            raise self._cannot("optimizer.learning_rate", "its rate cannot be told from its ops")
        if "learning_rate" not in self._given and self.replaces_kind and not self.rates:
            raise self._cannot("optimizer.name", "it needs optimizer.learning_rate too")
        if len(turn.passes) > 1 and not one_loss and self._given & {"clip_norm", "clip_value"}:
            raise self._cannot("Clipping", "it combines the gradients of several losses")

    @property
    def replaces_rates(self) -> bool:
        """Whether the update takes its rates as inputs, and does not compute them itself."""
        return self._gives_rate or self.replaces_kind or bool(self.multipliers)

    @property
    def own_rates(self) -> Sequence[Port]:
        """The rates that the model's own ops still compute."""
        return [] if self._gives_rate else self.rates

    def given_rates(self, step: tf.Tensor, rate: tf.Tensor) -> list[tf.Tensor]:
        """Return the value of each of `rates` if the user's keys decide them, or else [].

        `rate` is the config's at `step`, and goes to the first. Rates that were constant multiples
        of the first stay so. A schedule that is given alone starts from the model's constant rate.
        """
        if not self._gives_rate:
            return []
        parts = [self.settings.unscaled(port) for port in self.rates] or [(None, 1.0)]
        base, first = parts[0]
        # Turns whose rates are multiples of one tensor keep their ratio, as layers do.
        leading = OptimizerSettings(self._own, self._own.turns[0])
        for other, scale in map(leading.unscaled, leading.ports.get("learning_rate", [])[:1]):
            first = scale if base is not None and other == base else first
        if "learning_rate" not in self._given:
            if base is not None:
                raise self._cannot("optimizer.schedule", "it needs optimizer.learning_rate too")
            options = self._options.model_copy(update={"learning_rate": first})
            rate = learning_rate(options, step, self._config.schedule_period)
        return [rate * (own / first) if other == base and first else rate for other, own in parts]

    @cached_property
    def constants(self) -> dict[Port, float]:
        """The user's value for each tensor that holds a setting, such as Adam's beta1."""
        keys = [] if self.replaces_kind else [key for key in _SCALARS if key in self._given]
        return {port: getattr(self._options, key) for key in keys for port in self._ports(key)}

    def unused_keys(self) -> set[str]:
        """Return the keys that the user gave, but that this kind of optimiser does not have."""
        if self.replaces_kind:
            return self._given & self._options.idle_settings().keys()
        unused = {key for key in _SCALARS if not self._ports(key)}
        return self._given & {*unused, *([] if self._accumulators else ["initial_accumulator"])}

    def adjusted(self, state: Arrays, is_fresh: bool) -> dict[str, np.ndarray]:
        """Return those of the slots' values, `state` by name, that the user's keys change."""
        changed = {}
        for key in self._given & {"beta1", "beta2"}:
            own = [self.settings.value(port) for port in self._ports(key)[:1]]
            # Each of these holds beta to the power of the number of steps, counted from 1.
            for name in state.keys() & self.settings.slots(f"{key}_power"):
                if is_fresh or (own and own[0]):
                    power = np.maximum(state[name], np.finfo(np.float32).tiny)
                    steps = 1 if is_fresh else np.log(power) / np.log(own[0])
                    changed[name] = np.asarray(getattr(self._options, key) ** steps, np.float32)
        if is_fresh and "initial_accumulator" in self._given:
            start = self._options.initial_accumulator
            changed |= {n: np.full_like(state[n], start) for n in self._accumulators if n in state}
        return changed

    @cached_property
    def multipliers(self) -> dict[str, float]:
        """The factor on the rate for each op of a weight that `model.groups` gives one."""
        found: dict[str, float] = {}
        for descent in () if self.replaces_kind else self._descents:
            weight = self._graph.writes[descent]
            for group in self._config.model.groups.values():
                if group.rate_multiplier != 1 and any(
                    fnmatchcase(weight, p) for p in group.patterns
                ):
                    if not (self.rates and (ops := self.settings.ops_of_weight(descent))):
                        raise self._cannot("model.groups", "it is written by hand")
                    found |= dict.fromkeys(ops, group.rate_multiplier)
        return found

    @cached_property
    def bypassed_clips(self) -> dict[str, Port]:
        """The ops of the model's clipping that the user's replaces, each with what it clipped."""
        kinds = [kind for kind, (key, _) in _CLIPS.items() if key in self._given]
        return {name: port for kind in kinds for name, port in self.settings.clips(kind).items()}

    @cached_property
    def final_gradients(self) -> dict[str, Gradient]:
        """If `replaces_kind`: each weight's gradient as the model's optimiser would have got it."""
        found = {}
        for descent in self._descents if self.replaces_kind else ():
            if (gradient := self.settings.final_gradient(descent)) is None:
                raise self._cannot("optimizer.name", "it is written by hand")
            found[self._graph.writes[descent]] = gradient
        return found

    @cached_property
    def weights_by_rate(self) -> Mapping[int, list[str]]:
        """The weights that the model moves at each of `rates`, by that rate's index."""
        found, ops = defaultdict(list), self.settings.ops
        for descent in self._descents:
            used = {p for name in self.settings.ops_of_weight(descent) for p in ops[name].inputs}
            index = next((i for i, rate in enumerate(self.rates) if rate in used), 0)
            found[index].append(self._graph.writes[descent])
        return found

    @cached_property
    def writes(self) -> tuple[list[str], list[str]]:
        """The model's writes that remain: those of the update, and those that run after it."""
        graph, turn = self._graph, self._turn
        update = [*turn.descents, *turn.companions]
        if self.replaces_kind:
            scopes = tuple({f"{self._own.scope_of(descent)}/" for descent in turn.descents})
            kept = {*graph.steps, *(graph.writes[descent] for descent in turn.descents)}
            update = [
                w for w in turn.companions if graph.writes[w] in kept or not w.startswith(scopes)
            ]

        def remains(write: str) -> bool:
            is_replaced = self._options.average_decay is not None and self._own.is_average(write)
            return graph.writes[write] not in self._frozen and not is_replaced

        return list(filter(remains, update)), list(filter(remains, turn.afterwards))

    def require_known(self, unknown: Sequence[str]) -> None:
        """Raise InputError if there are ops in `unknown`, whose values the author's loop gave.

        They are placeholders, or variables that the loop assigns.
        """
        if not unknown:
            return
        graph, name = self._graph, unknown[0]
        how = "assigned" if name in graph.variables else "fed"
        bases = {self.settings.unscaled(port)[0] for port in self.rates}
        # A schedule on top of a fed rate would be lost if the whole rate were replaced.
        is_scheduled = how == "fed" and Port(name) not in bases
        if not is_scheduled and name in graph.view.ancestors(port.node for port in self.rates):
            raise InputError(
                f"The learning rate of {graph.label} comes from {graph.describe(name)}, which its "
                f"training loop {how}, so it is not known. Give it as optimizer.learning_rate, "
                "with optimizer.schedule if it changed."
            )
        raise InputError(
            f"The optimiser of {graph.label} needs {graph.describe(name)}, which its training loop "
            f"{how}. Give the value as in --set 'model.training={{{name}: VALUE}}'."
        )

    def describe(self) -> str:
        """Return a line on what is taken from the model, and what from the user's keys."""
        settings, options, own = self.settings, self._options, []
        if self._turn.descents and not self.replaces_kind:
            own.append(" and ".join(settings.kinds) or "a hand-written update")
        if self.own_rates:
            parts = [settings.unscaled(port) for port in self.rates]
            rates = [f"{scale:.3g}" for base, scale in parts if base is None]
            own.append(f"rate {name_some(rates, 3)}" if len(rates) == len(parts) else "its rate")
        for key in () if self.replaces_kind else _SCALARS:
            value = next(map(settings.value, self._ports(key)), None)
            own += [f"{key} {value:.4g}"] if value is not None and key not in self._given else []
        for kind, (key, words) in _CLIPS.items():
            own += [words] if key not in self._given and settings.clips(kind) else []
        others = [w for writes in self.writes for w in writes if w not in self._turn.descents]
        if any(self._graph.variables[self._graph.writes[w]].trainable for w in others):
            own.append("constraints or decay")
        if any(map(self._own.is_average, others)):
            own.append("weight averages")
        keys = sorted(
            self._given - self.unused_keys() if self._turn.descents else ["name", "learning_rate"]
        )
        given = [k if k == "schedule" else f"{k} {getattr(options, k)}" for k in keys]
        sources = {"the model": own, "optimizer.*": given}
        return "; ".join(
            f"from {name}: {', '.join(parts)}" for name, parts in sources.items() if parts
        )

    def _ports(self, key: str) -> Sequence[Port]:
        return self.settings.ports.get(key, [])

    @property
    def _accumulators(self) -> list[str]:
        has_start = set(self.settings.kinds) & {"adagrad", "ftrl", "ftrlv2", "proximaladagrad"}
        return self.settings.slots("accum") if has_start else []

    def _cannot(self, key: str, reason: str) -> InputError:
        return InputError(
            f"{key} cannot be applied to the optimiser of {self._graph.label}: {reason}. "
            f"{WITHOUT_OWN}"
        )
