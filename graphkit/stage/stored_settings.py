"""The config under which stored weights are used: their own, with the user's settings on top.

Nothing here imports TensorFlow, so mistakes are reported at once.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.limit_checks import require_within_limits
from graphkit.config.nested import leaves, without
from graphkit.config.resolve import known_only, typed_keys, unused_among
from graphkit.errors import InputError, name_some
from graphkit.stage import registry
from graphkit.stage.names import is_imported, short_name
from graphkit.stage.settings import Settings, StageName, describe_unused, named_stage
from graphkit.weights.hdf5 import open_h5
from graphkit.weights.kinds import file_kind
from graphkit.weights.locate import open_located, part, pruned_error, record_beside
from graphkit.weights.npz import open_npz
from graphkit.weights.record import Record


def config_for(
    source: Path, record: Record | None, stage: StageName | None, settings: Settings
) -> tuple[Config, list[str]]:
    """The config, and warnings of stored settings that it does not keep.

    Only files from other programs, which have no `record`, need `stage`.
    """
    config, warnings = _resolve(source, record, stage, settings)
    require_within_limits(config, record.config if record else None)
    typed = typed_keys(settings.overrides)
    unused = {k: why for k, why in unused_among(config, typed).items() if _is_stages_own(k)}
    return config, warnings + describe_unused(unused)


def _resolve(
    source: Path, record: Record | None, stage: StageName | None, settings: Settings
) -> tuple[Config, list[str]]:
    if record is None:
        if stage is None and _has_graph(source):
            return settings.resolve_stored(str(source.absolute()), None), []
        if stage is None:
            raise InputError(
                f"{source} does not say which stage it belongs to. Add --stage, and the "
                "--preset or --config that it was trained with."
            )
        return settings.resolve(stage), []
    # How the run was spread over devices, and where it cached, says nothing about this machine.
    stored = without(record.config, {"devices", "input.cache", "model.accept_changes"})
    name, own = (
        named_stage(stage) if stage else stored["stage"],
        short_name(stored["stage"]),
    )
    if short_name(name) != own:
        known = known_only(registry.config_class(name), stored)
        if known != stored and own not in map(short_name, registry.family_of(name)):
            unused = f"{source} is from stage {own}, so none of its stored settings is used."
            return settings.resolve(name), [unused]
        stored = known
    config = settings.resolve_stored(name, stored)
    if stage and is_imported(config.stage):  # the user asks for that code as it is now
        config = with_settings(config, {"model.accept_changes": True})
    return config, _preset_warnings(source, stored, config)


def _has_graph(found: Path) -> bool:
    """Whether what `locate` found is a model by itself, or has its `.meta` beside it."""
    if found.is_dir() or part(found, ".meta").is_file():
        return True
    return found.is_file() and file_kind(found) == "other"


def check_settings(checkpoint: Path, best: bool, stage: str | None, settings: Settings) -> None:
    """Raise what `config_for` would, reading no more of the checkpoint than its record."""
    if not stage and settings == Settings():
        return
    found, record = open_located(checkpoint, best, lambda found: (found, _record_of(found)))
    config_for(found, record, stage, settings)


def _record_of(found: Path) -> Record | None:
    if found.is_dir():
        return None
    opener = {"h5": open_h5, "npz": open_npz}.get(file_kind(found)) if found.is_file() else None
    record = opener(found).record if opener else record_beside(found)
    if record is None and not part(found, ".index").exists() and (pruned := pruned_error(found)):
        raise pruned
    return record


def _is_stages_own(key: str) -> bool:
    """The common sections are about training, but a stage's additions to `data` are not."""
    return key.startswith("data.") or key.partition(".")[0] not in Config.model_fields


def _preset_warnings(source: Path, stored: Mapping[str, Any], config: Config) -> list[str]:
    before, after = leaves(stored), leaves(config.model_dump(mode="json"))
    changes = [
        f"{key} from {before[key]} to {value}"
        for key, value in after.items()
        if before.get(key, value) != value and _is_stages_own(key)
    ]
    if config.preset == stored["preset"] or not changes:
        return []
    return [
        f"{source} was trained with the preset {stored['preset']}, and using {config.preset} "
        f"changes {name_some(changes, 8)}. Leave out the preset to keep what is stored."
    ]
