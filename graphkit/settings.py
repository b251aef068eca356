"""What the user asked for, before it is resolved into one stage's `Config`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from graphkit import registry
from graphkit.config import Config, resolve_config, with_settings
from graphkit.errors import InputError
from graphkit.stage import Stage

StageName = str | type[Stage[Any]]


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
        return self._resolve(stage_name(stage), stored=stored)

    def resolve_earlier(self, config: Config) -> Config | None:
        """The config of the stage to train before `config`'s, or None if there is none."""
        if config.starts_from is None or config.init.source is not None:
            return None
        values = {key: value for key, value in self.values.items() if key != "train.steps"}
        return replace(self, values=values)._resolve(
            config.starts_from, borrowed=True, later=registry.short_name(config.stage)
        )

    def _resolve(self, name: str, later: str | None = None, **options: Any) -> Config:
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
