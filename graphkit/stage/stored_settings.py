"""The config under which stored weights are used: their own, with the user's settings on top.

Nothing here imports TensorFlow, so mistakes are reported at once.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.limit_checks import require_within_limits
from graphkit.config.nested import leaves, merge, without
from graphkit.config.resolve import describe_unused, known_only, typed_keys, unused_among
from graphkit.errors import InputError, name_some
from graphkit.stage import registry
from graphkit.stage.names import is_imported, short_name
from graphkit.stage.settings import Settings, StageName, named_stage
from graphkit.weights.hdf5 import is_keras_model, open_h5
from graphkit.weights.kinds import file_kind
from graphkit.weights.locate import open_located, part, pruned_error, record_beside
from graphkit.weights.npz import open_npz
from graphkit.weights.record import Record


def config_for(
    source: Path, record: Record | None, stage: StageName | None, settings: Settings
) -> tuple[Config, list[str]]:
    """Return the config under which to use the weights at `source`, and a list of warnings.

    The config is the one in `record`, with `settings` on top. The warnings are about stored
    settings that are not kept and given ones that have no effect. Only files from other programs,
    which have no `record`, need `stage`.
    """
    config, warnings = _resolve(source, record, stage, settings)
    require_within_limits(config, record.config if record else None)
    typed = typed_keys(settings.overrides)
    unused = {k: why for k, why in unused_among(config, typed).items() if _is_stages_own(k)}
    return config, warnings + describe_unused(unused)


def _resolve(
    source: Path, record: Record | None, stage: StageName | None, settings: Settings
) -> tuple[Config, list[str]]:
    """Return `config_for`'s config and warnings, without checking limits or unused keys."""
    if record is None:
        if stage is None and _has_graph(source):
            return settings.resolve_stored(str(source.absolute()), None), []
        if stage is None:
            raise InputError(
                f"{source} does not say which stage it belongs to. Add --stage, and the "
                "--preset or --config that it was trained with."
            )
        return settings.resolve(stage), []
    # The run's devices and cache folder say nothing about this machine.
    stored = without(record.config, {"devices", "input.cache", "model.accept_changes"})
    # Scores outside the run need not be comparable with its own, so they use the better sample.
    stored = merge(stored, {"validation": {"sample": "representative"}})
    name = named_stage(stage) if stage else stored["stage"]
    own = short_name(stored["stage"])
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
    """Return whether the located checkpoint holds a graph itself, or has a `.meta` beside it."""
    if found.is_dir() or part(found, ".meta").is_file():
        return True
    return found.is_file() and (file_kind(found) == "other" or is_keras_model(found))


def check_settings(checkpoint: Path, best: bool, stage: str | None, settings: Settings) -> None:
    """Raise the error that `config_for` would, reading only the checkpoint's record.

    With `best`, a run folder stands for its best checkpoint instead of its newest. `settings` go on
    top of the recorded config. Only files from other programs need `stage`.
    """
    if not stage and settings == Settings():
        return
    found, record = open_located(checkpoint, best, lambda found: (found, _record_of(found)))
    config_for(found, record, stage, settings)


def read_record(checkpoint: Path) -> Record | None:
    """Return the record of a run folder or checkpoint, or None if graphkit did not write it."""
    return open_located(checkpoint, False, _record_of)


def _record_of(found: Path) -> Record | None:
    """Return the record of a located checkpoint, or None if graphkit did not write it."""
    if found.is_dir():
        return None
    opener = {"h5": open_h5, "npz": open_npz}.get(file_kind(found)) if found.is_file() else None
    record = opener(found).record if opener else record_beside(found)
    if record is None and not part(found, ".index").exists() and (pruned := pruned_error(found)):
        raise pruned
    return record


def _is_stages_own(key: str) -> bool:
    """Return whether a dotted key can affect inference: it is in `data` or a stage's own section.

    The other common sections are only about training.
    """
    return key.startswith("data.") or key.partition(".")[0] not in Config.model_fields


def _preset_warnings(source: Path, stored: Mapping[str, Any], config: Config) -> list[str]:
    """Return a warning if using another preset than the `stored` one changes the model or data."""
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
