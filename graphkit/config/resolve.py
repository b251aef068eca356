"""From defaults, a preset, files and overrides to one validated `Config`. Later layers win."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from graphkit.config.nested import flatten, leaves, merge, nest, without
from graphkit.config.options import Config
from graphkit.config.yaml_text import parse_yaml, read_settings
from graphkit.errors import InputError, did_you_mean, name_some

CONFIG_FORMAT = 1
DEFAULT_PRESET = "small"

C = TypeVar("C", bound=Config)
Layer = tuple[str, Mapping[str, Any]]  # where the settings came from, and the settings


def preset_names(config_class: type[Config]) -> list[str]:
    """Return the names of the presets that a stage offers, the default first."""
    files = config_class.presets.glob("*.yaml") if config_class.presets else ()
    return [DEFAULT_PRESET, *sorted({file.stem for file in files} - {DEFAULT_PRESET})]


def resolve_config(
    config_class: type[C],
    stage: str,
    *,
    preset: str | None = None,
    files: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
    family: Iterable[str] = (),
    borrowed: bool = False,
) -> C:
    """Merge defaults, preset, `files`, `overrides` and `flags`, and return the validated config.

    `overrides` are "a.b=value" texts, and `flags` are values by dotted key. `stored` is a
    checkpoint's config, and takes the preset's place. Naming another preset than its own changes
    just the keys in which the two presets differ. In any layer, the section `stages.<name>` applies
    to that stage alone; `family` lists the other names allowed there. `borrowed` means that the
    settings were given for a later stage, so keys that this stage lacks are ignored, and so is a
    `train.steps` from the command line.
    """
    layers: list[Layer] = [
        (str(path), config_class.translate(read_file(path), path)) for path in files
    ]
    typed = typed_layers(overrides, flags or {})
    if borrowed:
        layers += [(source, without(settings, {"train.steps"})) for source, settings in typed]
        layers = [(source, known_only(config_class, settings)) for source, settings in layers]
    else:
        layers += typed
    for _, settings in reversed(layers):
        preset = preset or settings.get("preset")
    base: list[Layer] = [("the stage's defaults", config_class.defaults)]
    stored = stored and with_settled_keys(config_class, stored)
    if stored is None:
        preset = preset or DEFAULT_PRESET
        base += _preset_layers(config_class, stage, preset)
    elif preset is None or preset == stored["preset"]:
        preset = stored["preset"]
        base.append(("the checkpoint", stored))
    else:
        base += _preset_layers(config_class, stage, preset)
        old, new = (_preset_values(config_class, stage, p) for p in (stored["preset"], preset))
        differing = {key for key in old | new if key not in old or old[key] != new.get(key, ...)}
        base.append(("the checkpoint", without(stored, differing)))
    names = {stage, *family}
    base_layers, given = (
        [part for layer in some for part in _for_stage(layer, stage, names)]
        for some in (base, layers)
    )
    named = ("", {"stage": stage, "preset": preset})
    config = validate_config(config_class, [*base_layers, *given, named])
    stated = {key for _, settings in given for key in leaves(settings)}
    rate_keys = [key for key in config.schedule_rates if key not in stated]
    return with_scaled_rates(config, _learning_rate_of(config_class, base_layers), rate_keys)


def with_settled_keys(config_class: type[Config], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's nested `stored` config, with the `settled_keys` that it is too old to have."""
    return merge(nest(config_class.settled_keys), stored)


def with_scaled_rates(config: C, former_rate: float, keys: Iterable[str]) -> C:
    """Return `config` with the rates under `keys` multiplied by its learning rate / `former_rate`.

    `keys` are among `schedule_rates`, and their values were chosen for a learning rate of
    `former_rate`. Unscaled, a learning rate below the schedule's `end_rate` would rise towards it.
    """
    if former_rate == (rate := config.optimizer.learning_rate):
        return config
    values = leaves(config.model_dump())
    keys = [key for key in keys if key in values]  # a model's own optimiser may decide them
    if not former_rate:
        for key in set(keys) - unused_keys(config).keys():
            if isinstance(table := values[key], Mapping) and table and not any(table.values()):
                raise InputError(
                    f"{key} holds only zeros since optimizer.learning_rate was 0, so it cannot "
                    "follow the new rate. Give it too, with --set."
                )
        return config

    def scaled(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {step: scaled(own) for step, own in value.items()}
        return float(f"{value * rate / former_rate:.12g}")

    return with_settings(config, {key: scaled(values[key]) for key in keys})


def _learning_rate_of(config_class: type[Config], layers: Sequence[Layer]) -> float:
    """Return the last learning rate in `layers`, or else the class's default. 0 if not a number."""
    stated = [leaves(settings).get("optimizer.learning_rate") for _, settings in layers]
    usual = config_class.model_fields["optimizer"].get_default(call_default_factory=True)
    rates = [getattr(usual, "learning_rate", 0), *(rate for rate in stated if rate is not None)]
    try:
        return float(rates[-1])
    except (TypeError, ValueError):
        return 0.0


def typed_layers(overrides: Sequence[str], flags: Mapping[str, Any]) -> list[Layer]:
    """Return one layer for each `--set` in `overrides`, and then one for the named `flags`.

    `overrides` are "a.b=value" texts, and `flags` are values by dotted key. A layer is a pair of
    its origin, for messages, and its nested settings.
    """
    layers: list[Layer] = [(f"--set {text}", _parse_override(text)) for text in overrides]
    return [*layers, ("the command line", nest(flags))]


def unused_keys(config: Config) -> dict[str, str]:
    """Return every dotted key of `config` that has no effect, with the reason."""
    return _reasons(leaves(config.model_dump()), config.idle_settings())


def ignored_among(config: Config, keys: Iterable[str]) -> dict[str, str]:
    """Return those of the dotted `keys` that `config` has dropped, with the reason.

    They are those that `config.ignored_keys` lists, themselves or by their section.
    """
    return _reasons(keys, config.ignored_keys)


def unused_among(config: Config, keys: Collection[str]) -> dict[str, str]:
    """Return those of the dotted `keys` that have no effect on `config`, with the reason."""
    unused = {key: reason for key, reason in unused_keys(config).items() if key in keys}
    return unused | ignored_among(config, sorted(keys))


def describe_unused(unused: Mapping[str, str]) -> list[str]:
    """Return one warning for each distinct reason in `unused`, a map from dotted key to reason."""
    by_reason: dict[str, list[str]] = {}
    for key, reason in unused.items():
        by_reason.setdefault(reason, []).append(key)
    return [
        f"Setting {name_some(keys)} has no effect, because {reason}."
        for reason, keys in by_reason.items()
    ]


def _reasons(keys: Iterable[str], by_section: Mapping[str, str]) -> dict[str, str]:
    """Map each dotted key that `by_section` lists, itself or by its section, to the reason."""
    return {
        key: reason
        for key in keys
        for section, reason in by_section.items()
        if f"{key}.".startswith(f"{section}.")
    }


def typed_keys(overrides: Sequence[str]) -> set[str]:
    """Return the dotted keys that `overrides` ("a.b=value") set."""
    return {key for text in overrides for key in leaves(_parse_override(text))}


def unused_changed_keys(config: Config, stage: str, overrides: Sequence[str]) -> dict[str, str]:
    """Return the `unused_keys` that `overrides` name or that differ from `stage`'s preset."""
    current, unused = leaves(config.model_dump()), unused_keys(config)
    preset = _preset_values(type(config), stage, config.preset)
    reset = merge(
        without(config.model_dump(), unused), nest({k: preset[k] for k in unused if k in preset})
    )
    try:
        former_rate = _learning_rate_of(type(config), [("", nest(preset))])
        rate_keys = [key for key in config.schedule_rates if key in unused]
        unscaled = validate_config(type(config), [("", reset)])
        usual = leaves(with_scaled_rates(unscaled, former_rate, rate_keys).model_dump())
    except InputError:  # the other settings fit only the user's values
        usual = {}
    typed = typed_keys(overrides)
    return {k: why for k, why in unused.items() if k in typed or usual.get(k, ...) != current[k]}


def with_settings(config: C, settings: Mapping[str, Any]) -> C:
    """Return a validated copy of `config` with `settings`, new values by dotted key, applied."""
    return validate_config(type(config), [("", config.model_dump()), ("", nest(settings))])


def validate_config(config_class: type[C], layers: Sequence[Layer]) -> C:
    """Merge `layers`, later ones winning, and return the validated config.

    Raises an `InputError` that names the layer from which each mistake came.
    """
    merged: dict[str, Any] = {}
    for _, settings in layers:
        merged = merge(merged, settings)
    chosen = config_class.class_for(merged)
    try:
        return cast(C, chosen.model_validate(without(merged, chosen.ignored_keys)))
    except ValidationError as error:
        problems = [_explain(chosen, layers, problem) for problem in error.errors()]
        raise InputError("\n".join(list(dict.fromkeys(problems))[:5])) from None


def _preset_values(config_class: type[Config], stage: str, preset: str) -> dict[str, Any]:
    """Return the stage's defaults merged with `preset`, by dotted key.

    A preset that no longer exists adds nothing.
    """
    exists = preset in preset_names(config_class)
    merged = dict(config_class.defaults)
    for _, settings in _preset_layers(config_class, stage, preset) if exists else []:
        merged = merge(merged, settings)
    return leaves(merged)


def read_file(path: Path) -> dict[str, Any]:
    """Read a config file as nested dictionaries of text, checking and removing its `format`."""
    settings = read_settings(path)
    version = settings.pop("format", str(CONFIG_FORMAT))
    if version != str(CONFIG_FORMAT):
        raise InputError(
            f"{path} has format {version}; this graphkit reads {CONFIG_FORMAT}. Upgrade graphkit."
        )
    return settings


def _preset_layers(
    config_class: type[Config], stage: str, preset: str, visited: Sequence[str] = ()
) -> list[Layer]:
    """Return `preset`'s layers for `stage`, after those of any preset that it extends.

    `visited` are the presets that extend this one, to detect a cycle.
    """
    known = preset_names(config_class)
    if preset not in known:
        raise InputError(
            f"Stage {stage} has no preset '{preset}'.{did_you_mean(str(preset), known)} "
            f"It has: {', '.join(known)}."
        )
    path = config_class.presets and config_class.presets / f"{preset}.yaml"
    if not path or not path.exists():
        return []
    settings = read_settings(path)
    parent = settings.pop("extends", None)
    if parent in visited:
        raise InputError(f"{path}: 'extends: {parent}' leads back to this preset. Remove it.")
    inherited = _preset_layers(config_class, stage, parent, [*visited, preset]) if parent else []
    # A preset may serve stages that this run knows nothing of.
    own = settings.pop("stages", {}).get(stage, {})
    return [*inherited, (f"preset {preset}", settings), (f"preset {preset}", own)]


def _for_stage(layer: Layer, stage: str, names: set[str]) -> Iterator[Layer]:
    """Split a layer in two: its common settings, then its section `stages.<stage>`.

    Raises `InputError` if `stages` has a section that is not among `names`.
    """
    source, settings = layer
    yield source, {key: value for key, value in settings.items() if key != "stages"}
    sections = settings.get("stages") or {}
    if not isinstance(sections, Mapping):
        raise InputError(f"{source}: 'stages' must hold one section per stage.")
    for name, section in sections.items():
        if name not in names or not isinstance(section, Mapping):
            raise InputError(
                f"{source}: 'stages.{name}' must be one of: {', '.join(sorted(names))}."
            )
    yield source, sections.get(stage, {})


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: expected KEY=VALUE, such as optimizer.learning_rate=1e-4.")
    return nest({key.strip(): parse_yaml(value, f"--set {text}")})


def _section_class(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    """Return the class of `model`'s field `name` if that is a section, or else None."""
    kind = model.model_fields[name].annotation if name in model.model_fields else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def _known_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name in model.model_fields:
        yield prefix + name
        if section := _section_class(model, name):
            yield from _known_keys(section, f"{prefix}{name}.")


def known_only(model: type[BaseModel], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested `settings` without the keys that the pydantic class `model` lacks."""
    known = {k: v for k, v in settings.items() if k in model.model_fields or k == "stages"}
    for name, value in known.items():
        if (section := _section_class(model, name)) and isinstance(value, Mapping):
            known[name] = known_only(section, value)
    return known


def _explain(config_class: type[Config], layers: Sequence[Layer], problem: ErrorDetails) -> str:
    """Return one line for a pydantic error: the layer it came from, the key and what is wrong."""
    known = list(_known_keys(config_class))
    parts = [str(part) for part in problem["loc"]]
    unknown = problem["type"] == "extra_forbidden"
    while not unknown and parts and ".".join(parts) not in known:
        parts.pop()  # an index into a list, or a member of a union
    key = ".".join(parts)
    blamed = [
        s for s, layer in layers if any(f"{k}.".startswith(f"{key}.") for k in flatten(layer))
    ]
    value = problem["input"]
    source = f"{blamed[-1]}: " if blamed and blamed[-1] else ""
    if unknown:
        key = next(iter(flatten({key: value})))
        same_leaf = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = f" Did you mean '{same_leaf[0]}'?" if same_leaf else did_you_mean(key, known)
        return f"{source}unknown key '{key}'.{hint or ' --dry-run prints every key.'}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if problem["type"] == "less_than_equal":
        message = f"is over the limit; give at most {problem['ctx']['le']:,}"
    if problem["type"] == "tuple_type":
        message = "should be a list, written as [a, b]"
    if problem["type"] == "model_type":
        message = f"is a section; set one of its keys, as in {key}.NAME"
    if isinstance(value, Mapping):
        return f"{key}: {message}." if key else f"{message[0].upper()}{message[1:]}."
    return f"{source}{key} = {str(value)[:60]!r}: {message}."
