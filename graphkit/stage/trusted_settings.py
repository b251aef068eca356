"""The settings that can name code or a place to write, and who may give them values."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.nested import flatten
from graphkit.notices import warn
from graphkit.stage.names import is_imported, trust_stage
from graphkit.trusted import code_file, is_trusted, place_to_write, require_trusted_code, trust


def trust_settings(settings: Mapping[str, Any], *, remember: bool = True) -> None:
    """Trust the code and the cache folder in nested `settings`, which must not come from a file.

    `remember` extends the trust to later commands.
    """
    for name in (*_code_in(settings), *map(place_to_write, _values_of(settings, "input.cache"))):
        trust(name, remember=remember)


def trust_parents_config(settings: Mapping[str, Any]) -> None:
    """Trust, for this process only, a config that a `train` command has checked and sent here.

    It is for trial processes and cluster workers. `settings` is the config as nested dictionaries.
    """
    trust_stage(settings["stage"], remember=False)
    trust_settings(settings, remember=False)


def require_trusted_config(config: Config) -> None:
    """Raise `UntrustedError` unless all code that training a user's TF1 model runs is trusted.

    Each import also checks for itself. This lists everything at once, and before TensorFlow loads.
    """
    if not is_imported(config.stage):
        return
    file = code_file(config.stage)
    names = [config.stage] if file else []
    own_folder = file and file.parent
    names += [name for name in _code_in(config.model_dump()) if Path(name) != own_folder]
    require_trusted_code(*names)


def without_untrusted_cache(config: Config) -> Config:
    """Return `config`, with `input.cache` unset and a warning if the user never named that folder.

    No result depends on the cache.
    """
    cache = config.input.cache
    if cache is None or is_trusted(place_to_write(cache)):
        return config
    warn(
        f"A config file or a checkpoint sets input.cache to {cache}, which you have not named, so "
        f"nothing is cached. To use it, add this once: --set {shlex.quote(f'input.cache={cache}')}"
    )
    return with_settings(config, {"input.cache": None})


def _code_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the code that `settings` name: data given as `FILE.py:NAME`, and `model.root`."""
    for key in ("data.paths", "data.val_paths"):
        yield from filter(code_file, _values_of(settings, key))
    yield from _values_of(settings, "model.root")


def _values_of(settings: Mapping[str, Any], wanted: str) -> Iterator[str]:
    """Yield the paths under the dotted key `wanted`, in `stages.<name>` sections too."""
    for key, value in flatten(settings).items():
        if f".{key}".endswith(f".{wanted}"):
            values = value if isinstance(value, list | tuple) else [value]
            yield from (str(one) for one in values if isinstance(one, str | Path))
