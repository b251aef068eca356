"""What the user asked for, before it is resolved into one stage's `Config`."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphkit import registry
from graphkit.config import Config, resolve_config, with_settings
from graphkit.config.limits import MAX_PIXELS
from graphkit.config.nested import leaves
from graphkit.config.resolve import idle_departures
from graphkit.errors import InputError, name_some
from graphkit.stage import Stage

StageName = str | type[Stage[Any]]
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
        """The validated config of a stage, on top of a checkpoint's `stored` one if given."""
        config = self._resolve(stage_name(stage), stored=stored)
        # Not for a checkpoint: its batch was spread over devices of which nothing is known here.
        if stored is None and (values := config.example_values()):
            config.require_tower_fits(values)
        return config

    def resolve_earlier(self, config: Config) -> Config | None:
        """The config of the stage to train before `config`'s, or None if there is none."""
        if config.starts_from is None or config.init.source is not None:
            return None
        later = registry.short_name(config.stage)
        return self._resolve(config.starts_from, borrowed=True, later=later)

    def idle_warnings(self, config: Config) -> list[str]:
        """Of what the user has set that affects neither `config`'s stage nor the earlier one."""
        configs = list(filter(None, [config, self.resolve_earlier(config)]))
        idle: dict[str, str] = {}
        for one in reversed(configs):
            found = idle_departures(one, registry.short_name(one.stage), self.overrides)
            idle |= {k: why for k, why in found.items() if not _acts_in(configs, k, one)}
        by_reason: dict[str, list[str]] = {}
        for key, reason in idle.items():
            by_reason.setdefault(reason, []).append(key)
        return [
            f"Setting {name_some(keys)} has no effect, because {reason}."
            for reason, keys in by_reason.items()
        ]

    def _resolve(self, name: str, later: str | None = None, **options: Any) -> Config:
        self._require_within_limits()
        config_class = registry.config_class(name)
        values = dict(self.values)
        if self.size:
            if config_class.size_keys is None:
                raise InputError(f"Stage {name} has no image size. Leave out --size.")
            values |= dict(zip(config_class.size_keys, self.size, strict=True))
        config = resolve_config(
            config_class,
            registry.short_name(name),
            preset=self.preset,
            files=[Path(file) for file in self.files],
            overrides=self.overrides,
            flags=values,
            family=[*map(registry.short_name, registry.family_of(name)), *filter(None, [later])],
            **options,
        )
        # Absolute paths let a checkpoint find its stage and data from any working directory.
        places = {
            f"data.{key}": [path.expanduser().absolute() for path in getattr(config.data, key)]
            for key in ("paths", "val_paths")
        }
        return with_settings(config, {"stage": registry.canonical_name(name), **places})

    def _require_within_limits(self) -> None:
        """Check the flags alone first, because finding a plug-in's settings loads TensorFlow."""
        if self.size and math.prod(self.size) > MAX_PIXELS:
            raise InputError(
                f"--size {self.size[0]}x{self.size[1]} is over the limit of {MAX_PIXELS:,} pixels. "
                "Give a smaller size."
            )
        for key in _LIMITED_FLAGS.intersection(self.values):
            resolve_config(Config, "", flags={key: self.values[key]})


def _acts_in(configs: Sequence[Config], key: str, origin: Config) -> bool:
    """Whether any of `configs` has `origin`'s value for `key`, and a use for it."""
    value = leaves(origin.model_dump())[key]
    return any(
        leaves(config.model_dump()).get(key, ...) == value
        and not any(f"{key}.".startswith(f"{idle}.") for idle in config.idle_settings())
        for config in configs
    )


def stage_name(stage: StageName) -> str:
    """The name under which `registry` finds a stage, given as a name or as its class."""
    if isinstance(stage, str):
        return stage
    module = sys.modules[stage.__module__]
    from_file = stage.__module__.startswith(registry.FILE_MODULE_PREFIX)
    return f"{module.__file__ if from_file else stage.__module__}:{stage.__name__}"


def make_stage(config: Config) -> Stage[Any]:
    """The stage that a config belongs to. This loads TensorFlow."""
    return registry.stage_class(config.stage)(config)


def require_data(config: Config) -> None:
    """Refuse data paths that do not exist, before anything slow happens."""
    for path in (*config.data.paths, *config.data.val_paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path given as data.")
