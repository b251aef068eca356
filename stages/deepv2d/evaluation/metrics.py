"""Errors of depth maps and poses, and the protocols that say which pixels count."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from graphkit.geometry import resize_nearest
from graphkit.stages.deepv2d.data.readers.kitti_raw import sky_rows

PROTOCOLS = {
    "whole": "Every pixel with measured depth counts, pooled over all clips.",
    "nyu": "NYU protocol: the centre crop, true depths of 0.1 to 10 m, pooled over all clips.",
    "kitti": "KITTI protocol: Garg's crop, true depths up to 80 m, averaged per image.",
    "scannet": "ScanNet protocol: true depths of 0.1 to 10 m, averaged per image.",
}
#: In metres: the true depths that are scored, and those on which the scale is fitted.
_SCORED = {"nyu": (0.1, 10.0), "kitti": (1e-3, 80.0), "scannet": (0.1, 10.0)}
_FITTED = {"nyu": (0.8, 10.0), "scannet": (0.5, 8.0)}
_PER_IMAGE = ("kitti", "scannet")
_NYU_SIZE, _NYU_CROP = (480, 640), np.s_[20:459, 24:615]
_KITTI_ROWS, _KITTI_COLUMNS = (0.40810811, 0.99189189), (0.03594771, 0.96405229)
_ROOTED = ("rmse", "log_rmse")

_DEPTH_UNITS = {
    "abs_rel": "fraction of true depth",
    **dict.fromkeys(["delta1", "delta2", "delta3", "delta_10pct"], "fraction of pixels"),
    "rmse": "m",
    "log_rmse": "ln of depth ratio",
    "log10": "log10 of depth ratio",
    "sq_rel": "m",
    "sq_rel2": "squared fraction of true depth",
}
#: The units of the errors that `DepthScore` and `pose_errors` return, by name.
UNITS = {
    **{name + end: unit for name, unit in _DEPTH_UNITS.items() for end in ("", "_scaled")},
    "scale_invariant": "ln of depth ratio",
    **dict.fromkeys(["translation_m", "translation_m_scaled"], "m"),
    **dict.fromkeys(["rotation_deg", "translation_deg"], "degrees"),
}


class DepthScore:
    """Running depth errors under one protocol, both as predicted and after median scaling."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._sums: dict[str, float] = defaultdict(float)
        self._weight = 0.0
        self._log_stddevs: list[float] = []

    def add(
        self, truth: np.ndarray, prediction: np.ndarray | None, where: np.ndarray | None = None
    ) -> dict[str, float]:
        """Score one depth map in metres against `truth`, and return its errors by name.

        A `prediction` of None stands for the baseline: the truth's median everywhere. The result is
        empty if the protocol scores no pixel of this map. Otherwise its keys are `abs_rel`,
        `delta1` to `delta3`, `delta_10pct`, `rmse`, `log_rmse`, `log10`, `sq_rel` and `sq_rel2`,
        each also with the suffix `_scaled`, for the median-scaled prediction. The maps are [H, W],
        and may differ in size. With `where`, which is bool on the prediction's pixels, only those
        that are true count, also for the scale and the baseline.
        """
        shares = None if where is None else self._scored_region(truth, where.astype(np.float32))[1]
        truth, prediction = self._scored_region(truth, prediction)
        if shares is not None:
            truth = np.where(shares > 0.5, truth, 0)
        low, high = _SCORED.get(self._protocol, (0, np.inf))
        scored = (truth > low) & (truth < high)
        if not scored.any():
            return {}
        if prediction is None:
            prediction = np.full_like(truth, np.median(truth[scored]))
        low, high = _FITTED.get(self._protocol, (low, high))
        reliable = (truth > low) & (truth < high)
        reliable = reliable if reliable.any() else scored
        scale = np.median(truth[reliable] / prediction[reliable])

        per_image = self._protocol in _PER_IMAGE
        weight = 1 if per_image else int(scored.sum())
        self._weight += weight
        own = {}
        for suffix, factor in (("", 1.0), ("_scaled", scale)):
            for name, value in _mean_errors(truth[scored], factor * prediction[scored]).items():
                own[name + suffix] = value**0.5 if name in _ROOTED else value
                self._sums[name + suffix] += weight * (own[name + suffix] if per_image else value)
        if (far := (truth > 0.1) & (scored if per_image else True)).any():
            self._log_stddevs.append(float(np.std(np.log(truth[far] / prediction[far]))))
        return own

    def result(self) -> dict[str, float | None]:
        """Return the errors over all added maps by name. Values are None if nothing was scored.

        The keys are those that `add` returns, such as `abs_rel` and `abs_rel_scaled`, and
        `scale_invariant`: the mean over maps of the standard deviation of the log depth's error.
        """
        means = {name: total / self._weight for name, total in self._sums.items()}
        if self._protocol not in _PER_IMAGE:
            means |= {n: v**0.5 for n, v in means.items() if n.removesuffix("_scaled") in _ROOTED}
        names = list(_mean_errors(np.ones(1), np.ones(1)))
        result = {name + end: means.get(name + end) for name in names for end in ("", "_scaled")}
        return {**result, "scale_invariant": _mean(self._log_stddevs)}

    def _scored_region(
        self, truth: np.ndarray, prediction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `truth` and `prediction` at one size, cropped as the protocol prescribes.

        Both are depth maps [H, W] in metres, and may arrive at different sizes.
        """
        crop: tuple[slice, ...] = np.s_[:, :]
        if self._protocol == "nyu":
            truth, crop = resize_nearest(truth, _NYU_SIZE), _NYU_CROP
        elif self._protocol == "kitti":
            crop = tuple(
                slice(int(start * size), int(stop * size))
                for (start, stop), size in zip(
                    (_KITTI_ROWS, _KITTI_COLUMNS), truth.shape, strict=True
                )
            )
        if prediction is None:
            return truth[crop], None
        if self._protocol == "kitti":
            sky = np.tile(prediction.mean(axis=0), (sky_rows(len(prediction)), 1))
            whole = resize_bilinear(np.vstack([sky, prediction]), truth.shape)
            return truth[crop], whole[crop].clip(*_SCORED["kitti"])
        return truth[crop], resize_bilinear(prediction, truth.shape)[crop]


def resize_bilinear(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize [H, W] with pixel centres at half-integers and no antialiasing, as OpenCV does.

    `size` is the result's (height, width).
    """
    if values.shape == size:
        return values
    factors = np.divide(size, values.shape)
    return ndimage.zoom(values, factors, order=1, mode="nearest", grid_mode=True)


def pose_errors(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float | None]:
    """Return mean rotation and translation errors of motions [n, 4, 4], in degrees and metres.

    `translation_deg` leaves out translations of zero. A mean over no motions is None. The keys are
    `rotation_deg`, `translation_m`, `translation_m_scaled` (after scaling each estimate to fit its
    truth best) and `translation_deg` (the angle between the translations).
    """
    turns = truth[:, :3, :3].transpose(0, 2, 1) @ estimate[:, :3, :3]
    wanted, found = truth[:, :3, 3], estimate[:, :3, 3]
    along, across = (wanted * found).sum(axis=1), np.linalg.norm(np.cross(wanted, found), axis=1)
    lengths = np.square(found).sum(axis=1)
    scales = along / np.where(lengths > 0, lengths, 1)
    directed = (lengths > 0) & wanted.any(axis=1)
    return {
        "rotation_deg": _mean(np.degrees(Rotation.from_matrix(turns).magnitude())),
        "translation_m": _mean(np.linalg.norm(wanted - found, axis=1)),
        "translation_m_scaled": _mean(np.linalg.norm(wanted - scales[:, None] * found, axis=1)),
        "translation_deg": _mean(np.degrees(np.arctan2(across, along))[directed]),
    }


def _mean_errors(truth: np.ndarray, prediction: np.ndarray) -> Mapping[str, float]:
    """Return the depth errors by name. `rmse` and `log_rmse` are still squared, for pooling.

    `truth` and `prediction` are positive depths of the same pixels, in the same unit. The other
    keys are `abs_rel`, `log10`, `sq_rel` (squared error over truth), `sq_rel2` (squared relative
    error), and the shares of pixels within a factor of 1.25 ** k (`delta1` to `delta3`) and of 1.1
    (`delta_10pct`).
    """
    miss = np.abs(truth - prediction)
    relative, log_miss = miss / truth, np.abs(np.log(truth / prediction))
    errors = {
        "abs_rel": relative,
        **{f"delta{power}": log_miss < power * np.log(1.25) for power in (1, 2, 3)},
        "delta_10pct": log_miss < np.log(1.1),
        "rmse": miss * miss,
        "log_rmse": log_miss * log_miss,
        "log10": log_miss / np.log(10),
        "sq_rel": miss * relative,
        "sq_rel2": relative * relative,
    }
    return {name: float(values.mean()) for name, values in errors.items()}


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None
