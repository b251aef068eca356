"""Standalone Keras's callbacks where they differ from tf-keras's, and the logs that they get."""

from typing import Any

from tf_keras.api._v1 import keras

#: The names of metrics in Keras 2.3's logs, with those in Keras 2.2's.
_OLDER_NAMES = {
    "accuracy": "acc",
    "crossentropy": "ce",
    "mae": "mean_absolute_error",
    "mse": "mean_squared_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
}


class Logs(dict[str, Any]):
    """Values under Keras 2.2's names, such as `val_acc`. Those of 2.3 also find them."""

    def with_newer_names(self) -> dict[str, Any]:
        newer = {
            key.removesuffix(old) + new: value
            for key, value in self.items()
            for new, old in _OLDER_NAMES.items()
            if f"_{key}".endswith(f"_{old}")
        }
        return {**newer, **self}

    def __missing__(self, key: str) -> Any:
        return self.with_newer_names()[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.with_newer_names()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # so that a pickled history can be read without graphkit


class ModelCheckpoint(keras.callbacks.ModelCheckpoint):
    def __init__(
        self,
        filepath: Any,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        period: int = 1,
    ) -> None:
        super().__init__(filepath, monitor, verbose, save_best_only, save_weights_only, mode)
        self.period = period

    def _get_file_path(self, epoch: int, batch: int | None, logs: dict[str, Any]) -> str:
        return super()._get_file_path(epoch, batch, Logs(logs).with_newer_names())


class EarlyStopping(keras.callbacks.EarlyStopping):
    """Stop when `monitor` has not improved for `patience` epochs, on the best or on `baseline`."""

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        if mode not in ("min", "max"):
            mode = "max" if "acc" in monitor else "min"
        super().__init__(monitor, min_delta, patience, verbose, mode, None, restore_best_weights)
        self._to_beat = baseline

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self._to_beat is not None:
            self.best = self._to_beat


class TensorBoard(keras.callbacks.TensorBoard):
    """Write summaries with the tags `loss` and `acc`, not `epoch_loss`, and without a profile."""

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **{"profile_batch": 0, **named})

    def _write_custom_summaries(self, step: int, logs: Any = None) -> None:
        plain = {k.removeprefix("epoch_").removeprefix("batch_"): v for k, v in logs.items()}
        super()._write_custom_summaries(step, plain)
