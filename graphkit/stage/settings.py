"""What the user asked for, before it is resolved into one stage's `Config`."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.limit_checks import require_tower_fits, require_within_limits
from graphkit.config.limits import MAX_PIXELS
from graphkit.config.nested import flatten, leaves
from graphkit.config.resolve import (
    describe_unused,
    ignored_among,
    read_file,
    resolve_config,
    typed_keys,
    typed_layers,
    unused_changed_keys,
    unused_keys,
)
from graphkit.config.yaml_text import read_settings
from graphkit.errors import InputError
from graphkit.notices import Notice, notify
from graphkit.stage import registry
from graphkit.stage.base import Stage
from graphkit.stage.moved import require_unmoved_data
from graphkit.stage.names import BUILT_IN, canonical_name, short_name, trust_stage
from graphkit.stage.plugins import FILE_MODULE_PREFIX
from graphkit.stage.trusted_settings import trust_settings, without_untrusted_cache
from graphkit.weights.locate import locate, shipped_weights

StageName = str | Path | type[Stage[Any, Any]]
_LIMITED_FLAGS = frozenset(
    ["train.steps", "train.batch_size", "train.accumulate", "devices.gpus", "devices.towers"]
)


@dataclass(frozen=True)
class Settings:
    """The command line's `--preset`, `--config`, `--set`, `--size` and named flags."""

    preset: str | None = None
    files: Sequence[Path] = ()
    overrides: Sequence[str] = ()  # "a.b=value", read as YAML
    size: tuple[int, int] | None = None  # height, width
    values: Mapping[str, Any] = field(default_factory=dict)  # by dotted key; these win

    def resolve(self, stage: StageName, stored: Mapping[str, Any] | None = None) -> Config:
        """Return the validated config of `stage`, and trust that stage's code.

        `stored` is a checkpoint's config, which then takes the preset's place.
        """
        return self.resolve_stored(named_stage(stage), stored)

    def resolve_stored(self, name: str, stored: Mapping[str, Any] | None) -> Config:
        """Return the config of the stage `name` without trusting it, as it may come from a file.

        `stored` is a checkpoint's config, as nested dictionaries, which takes the preset's place.
        """
        return self._resolve(name, stored=stored)

    def resolve_earlier(
        self, config: Config, stored: Mapping[str, Any] | None = None
    ) -> Config | None:
        """Return the config of the stage to train before `config`'s, or None if there is none.

        `stored` is that earlier stage's stored config, if its run has begun.
        """
        if config.starts_from is None or config.init.source is not None:
            return None
        later = short_name(config.stage)
        return self._resolve(
            named_stage(config.starts_from), borrowed=True, later=later, stored=stored
        )

    def unused_setting_warnings(self, config: Config) -> list[str]:
        """Return warnings about the user's settings that have no effect.

        A setting that affects either `config`'s stage or the one trained before it is not reported.
        """
        unused = self._unused(config)
        if earlier := self.resolve_earlier(config):
            later, before = leaves(config.model_dump()), leaves(earlier.model_dump())
            shared = {key for key in before if later.get(key, ...) == before[key]}
            unused_earlier = unused_keys(earlier)
            unused = {
                key: why
                for key, why in unused.items()
                if key in unused_earlier or key not in shared
            }
            unused |= {key: why for key, why in self._unused(earlier).items() if key not in shared}
        return describe_unused(unused)

    def _unused(self, config: Config) -> dict[str, str]:
        """Return the dotted keys that the user set and `config` ignores, each with the reason."""
        unused = unused_changed_keys(config, short_name(config.stage), self.overrides)
        # A run's own `config.yaml`, which has a `format`, lists every key, set or not.
        written = [file for file in self.files if "format" not in read_settings(Path(file))]
        unused |= ignored_among(config, sorted(given_keys(config, replace(self, files=written))))
        is_plug_in = config.stage not in BUILT_IN
        if is_plug_in and registry.stage_class(config.stage).learning_rate != Stage.learning_rate:
            # The plug-in's own `learning_rate` may read any of the schedule's keys.
            return {k: why for k, why in unused.items() if not k.startswith("optimizer.schedule.")}
        return unused

    def _resolve(self, name: str, later: str | None = None, **options: Any) -> Config:
        """Return stage `name`'s validated config, with absolute paths.

        `later` names the stage that will start from this one, whose `stages.<name>` sections are
        then allowed. `options` go to `resolve_config`.
        """
        self._require_within_limits()
        for _, typed in typed_layers(self.overrides, self.values):
            trust_settings(typed)
        config_class = registry.config_class(name)
        values = dict(self.values)
        if self.size:
            if config_class.size_keys is None:
                raise InputError(f"Stage {name} has no image size. Leave out --size.")
            values |= dict(zip(config_class.size_keys, self.size, strict=True))
        config = resolve_config(
            config_class,
            short_name(name),
            preset=self.preset or self._preset_of_start(config_class),
            files=[Path(file) for file in self.files],
            overrides=self.overrides,
            flags=values,
            family=[*map(short_name, registry.family_of(name)), *filter(None, [later])],
            **options,
        )
        # Absolute paths let a checkpoint find its stage and data from any working directory.
        places: dict[str, Any] = {
            f"data.{key}": [path.expanduser().absolute() for path in getattr(config.data, key)]
            for key in ("paths", "val_paths")
        }
        if config.input.cache:
            places["input.cache"] = config.input.cache.expanduser().absolute()
        config = with_settings(config, {"stage": canonical_name(name), **places})
        return without_untrusted_cache(config)

    def _preset_of_start(self, config_class: type[Config]) -> str | None:
        """Return the preset of the bundled weights that `--init-from` names, or else None.

        Bundled weights fit only their own preset. With a config file the result is None, because
        the file may name another preset.
        """
        source = str(self.values.get("init.source"))
        shipped = shipped_weights().get(source)
        is_ours = shipped and shipped.parent == config_class.presets and not self.files
        return source if is_ours and locate(Path(source)) == shipped else None

    def _require_within_limits(self) -> None:
        """Raise `InputError` if `--size` or a numeric flag is over its limit.

        The flags are checked on their own first, because finding a plug-in's config class loads
        TensorFlow.
        """
        if self.size and math.prod(self.size) > MAX_PIXELS:
            raise InputError(
                f"--size {self.size[0]}x{self.size[1]} is over the limit of {MAX_PIXELS:,} pixels. "
                "Give a smaller size."
            )
        for key in _LIMITED_FLAGS.intersection(self.values):
            require_within_limits(resolve_config(Config, "", flags={key: self.values[key]}))


def given_keys(config: Config, settings: Settings) -> set[str]:
    """Return the dotted keys on the command line or in a `--config`, without `stages.<name>.`."""
    files = [config.translate(read_file(Path(file)), Path(file)) for file in settings.files]
    keys = typed_keys(settings.overrides).union(settings.values, *map(leaves, files))
    return {key.removeprefix(f"stages.{short_name(config.stage)}.") for key in keys}


def named_stage(stage: StageName) -> str:
    """Trust a stage that the user gave, and return the name under which `registry` finds it.

    `stage` is a name, a path or a class.
    """
    name = _stage_name(stage)
    trust_stage(name)
    return name


def _stage_name(stage: StageName) -> str:
    if isinstance(stage, str):
        return stage
    if isinstance(stage, Path):
        return str(stage.absolute())
    module = sys.modules[stage.__module__]
    from_file = stage.__module__.startswith(FILE_MODULE_PREFIX)
    return f"{module.__file__ if from_file else stage.__module__}:{stage.__name__}"


def make_stage(config: Config) -> Stage[Any, Any]:
    """Create the stage that `config` belongs to. This loads TensorFlow."""
    return registry.stage_class(config.stage).class_for(config)(config)


def require_data(config: Config) -> None:
    """Raise `InputError` if a training or validation path does not exist."""
    require_unmoved_data(config.data.paths, config.data.val_paths)


def require_batch_fits(stage: Stage[Any, Any]) -> None:
    """Raise `InputError` if one tower's batch of the stage's largest field is too big."""
    sizes = [field.least_size for field in stage.fields().values()]
    require_tower_fits(stage.config, max(sizes, default=0))


def fit_to_data(config: Config) -> Stage[Any, Any]:
    """Create the stage with its `settings_from_data` applied, and report those that changed."""
    stage = make_stage(config)
    fitted = with_settings(config, stage.settings_from_data())
    before, after = flatten(config.model_dump(mode="json")), flatten(fitted.model_dump(mode="json"))
    if before == after:
        return stage
    # A default that a dump had left out is no news.
    defaults = flatten(Config(stage="").model_dump(mode="json"))
    changes = [f"{k} = {v}" for k, v in after.items() if before.get(k, defaults.get(k)) != v]
    text = ", ".join(change if len(change) < 70 else f"{change[:66]} ..." for change in changes)
    if changes:
        notify(Notice(f"Set from the data: {text}", warning=False))
    return make_stage(fitted)
