"""Settings, hand-made scans and KITTI folders for the tests of the rpn stage."""

import numpy as np

from graphkit.config.resolve import resolve_config
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.scans import Camera, Labels, Scans

#: `--set` values that make the stage tiny.
TINY = (
    "model.points=16",
    "model.point_widths=[8, 16]",
    "model.dense_widths=[8]",
    "data.synthetic_scans=2",
    "train.batch_per_tower=4",
    "validation.examples=16",
)

#: At the LiDAR's origin, looking along x: column = 621 - 700 y / x and row = 180 - 700 z / x.
CAMERA = Camera(np.array([[621.0, -700, 0, 0], [180, 0, -700, 0], [1, 0, 0, 0]]), 1242)

#: The camera above, but 0.5 m ahead of the LiDAR and 0.1 m below it.
CALIBRATION = """\
P2: 700 0 621 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.1 1 0 0 -0.5
"""
GROUND = -1.7


def rpn_config(*overrides, preset="kitti", paths=(), val_paths=()):
    flags = {"data.paths": paths, "data.val_paths": val_paths}
    return resolve_config(RpnConfig, "rpn", preset=preset, overrides=overrides, flags=flags)


def set_flags(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def labels_of(*objects, hard=(), dont_care=(), yaw=0.0):
    """Labels of car-sized (type, x, y) objects. `hard` lists those beyond moderate difficulty."""
    return Labels(
        CAMERA,
        np.array([name for name, _, _ in objects], str),
        np.reshape([(x, y, GROUND + 0.75) for _, x, y in objects], (-1, 3)),
        np.tile([4.0, 1.6, 1.5], (len(objects), 1)),
        np.full(len(objects), yaw),
        np.array([index not in hard for index in range(len(objects))], bool),
        np.reshape(dont_care, (-1, 4)),
    )


def flat_ground(step=0.5):
    x, y = np.mgrid[4:40:step, -12:12:step].reshape(2, -1)
    return np.stack([x, y, np.full_like(x, GROUND)], axis=1).astype(np.float32)


def street(cars, seed=0):
    """Flat ground, and 300 points inside a car that heads along x at each (x, y)."""
    rng = np.random.default_rng(seed)
    bodies = [
        rng.uniform(-0.5, 0.5, (300, 3)) * (4, 1.6, 1.5) + (x, y, GROUND + 0.75) for x, y in cars
    ]
    return np.concatenate([flat_ground(), *bodies]).astype(np.float32)


class GivenScans(Scans):
    """(points, labels) pairs. `loads` lists the scans whose points were asked for."""

    description = "the given scans"

    def __init__(self, config, pairs):
        super().__init__(config.data)
        self.pairs = pairs
        self.loads = []

    def __len__(self):
        return len(self.pairs)

    def name(self, index):
        return str(index)

    def labels(self, index):
        return self.pairs[index][1]

    def points(self, index):
        self.loads.append(index)
        return self.pairs[index][0]


def write_scan(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.column_stack([points, np.zeros(len(points))]).astype("<f4").tofile(path)
    return path


def car_line(x, y):
    """The label of a `street` car under CALIBRATION."""
    return f"Car 0.00 0 0 500 150 600 220 1.5 1.6 4.0 {-y} 1.6 {x - 0.5} {-np.pi / 2}\n"


def write_kitti(root, scans=5, cars=((12, 3), (22, -4))):
    """A KITTI folder of streets that differ only in their random points."""
    training = root / "training"
    for folder in ("calib", "label_2"):
        (training / folder).mkdir(parents=True)
    for number in range(scans):
        write_scan(training / "velodyne" / f"{number:06}.bin", street(cars, number))
        (training / "calib" / f"{number:06}.txt").write_text(CALIBRATION)
        lines = "".join(car_line(x, y) for x, y in cars)
        (training / "label_2" / f"{number:06}.txt").write_text(lines)
    return root


def write_list(root, name, text):
    path = root / "ImageSets" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path
