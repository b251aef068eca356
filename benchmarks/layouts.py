"""Synthetic data in each layout, of any size. Equal pictures and scans are links to one file.

Each `write_*` function takes a new folder and a number of examples, and returns what to give as
`--data`. Pictures are small, so that the costs which grow with their number are not hidden.
"""

import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.formats.images import encode_png
from graphkit.geometry import BODY_TO_CAMERA
from graphkit.runtime import load_tensorflow
from graphkit.stages.deepv2d.synthetic import boxes
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.synthetic import SyntheticDrive

Writer = Callable[[Path, int], Path]
Files = Mapping[str, bytes]

_SIZE = (48, 64)
_RECORDING = 100  # frames
_OBJECTS, _CORNERS = 7, 24  # in an image and in a polygon, about as in COCO
_EARTH_RADIUS = 6378137.0
_RNG = np.random.default_rng(0)
_PICTURE = encode_png(_RNG.integers(0, 256, (*_SIZE, 3), np.uint8))
_MASK = encode_png(np.tri(*_SIZE, dtype=np.uint8))


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _repeat(folder: Path, count: int, files: Files) -> Path:
    """Write `count` examples. The names of `files` have a {} for the example's number."""
    for name, content in files.items():
        _write(folder, {name.format(0): content})
        for number in range(1, count):
            (folder / name.format(number)).symlink_to(folder / name.format(0))
    return folder


def _repeat_recording(folder: Path, count: int, name: str, files: Files) -> Path:
    """Write recordings of `files` with `count` frames in all. `name` has a {} for their number."""
    first = folder / name.format(0)
    _write(first, files)
    for number in range(1, count // _RECORDING):
        shutil.copytree(first, folder / name.format(number), copy_function=os.link)
    return folder


def _table(rows: Iterable[np.ndarray] | np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.savetxt(buffer, [np.ravel(row) for row in rows], "%.15g")
    return buffer.getvalue()


# Segmentation


def write_masks(folder: Path, count: int) -> Path:
    return _repeat(folder, count, {"images/{}.png": _PICTURE, "masks/{}.png": _MASK})


def write_voc(folder: Path, count: int) -> Path:
    names = "\n".join(map(str, range(count)))
    _write(folder, {"ImageSets/Segmentation/train.txt": names.encode()})
    return _repeat(
        folder, count, {"JPEGImages/{}.png": _PICTURE, "SegmentationClass/{}.png": _MASK}
    )


def write_list(folder: Path, count: int) -> Path:
    lines = (f"images/{number}.png masks/{number}.png\n" for number in range(count))
    _write(folder, {"list.txt": "".join(lines).encode()})
    return write_masks(folder, count) / "list.txt"


def write_cityscapes(folder: Path, count: int) -> Path:
    files = {
        "leftImg8bit/train/ulm/{}_leftImg8bit.png": _PICTURE,
        "gtFine/train/ulm/{}_gtFine_labelTrainIds.png": _MASK,
    }
    return _repeat(folder, count, files)


def _polygons() -> list[np.ndarray]:
    """Return the corners [K, 2] of each object of an image."""
    angles = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
    circle = 6 * np.column_stack([np.cos(angles), np.sin(angles)])
    return list((_RNG.uniform(8, 40, (_OBJECTS, 1, 2)) + circle).round(2))


def write_coco(folder: Path, count: int) -> Path:
    height, width = _SIZE
    outlines = [[polygon.ravel().tolist()] for polygon in _polygons()]
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "height": height, "width": width}
            for n in range(count)
        ],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [2, 2, 44, 44], "segmentation": outline}
            for n in range(count)
            for outline in outlines
        ],
        "categories": [{"id": 1, "name": "disc"}],
    }
    _write(folder, {"labels.json": json.dumps(content).encode()})
    return _repeat(folder, count, {"images/{}.png": _PICTURE})


def write_labelme(folder: Path, count: int) -> Path:
    content = {
        "shapes": [{"label": "disc", "points": polygon.tolist()} for polygon in _polygons()],
        "imagePath": "0.png",
        "imageHeight": _SIZE[0],
        "imageWidth": _SIZE[1],
    }
    return _repeat(folder, count, {"{}.png": _PICTURE, "{}.json": json.dumps(content).encode()})


# RGB-D video


@cache
def _room() -> tuple[list[bytes], list[np.ndarray], np.ndarray, np.ndarray]:
    """Return a recording's PNG images, depths in metres, camera-to-world poses and intrinsics."""
    scene = boxes.random_box_scene(np.random.default_rng(3), 1)
    cameras = np.tile(scene.cameras, (_RECORDING, 1, 1))
    cameras[:, :3, 3] += np.outer(np.linspace(-0.8, 0.8, _RECORDING), cameras[0, :3, 0])
    scene, (height, width) = replace(scene, cameras=cameras), (96, 128)
    views = [boxes.render(scene, view, (height, width)) for view in range(_RECORDING)]
    intrinsics = np.array([scene.focal * width] * 2 + [(width - 1) / 2, (height - 1) / 2])
    return [encode_png(image) for image, _ in views], [d for _, d in views], cameras, intrinsics


def _frames(
    image: str, depth: str, pose: str | None = None, per_metre: int = 1000
) -> dict[str, bytes]:
    """Return the files of `_room`. Each name has a {} for the frame's number."""
    images, depths, cameras, intrinsics = _room()
    files = {"intrinsics.txt": _table([intrinsics])}
    for number in range(_RECORDING):
        files[image.format(number)] = images[number]
        files[depth.format(number)] = encode_png((depths[number] * per_metre).astype(np.uint16))
        if pose:
            files[pose.format(number)] = _table(cameras[number])
    return files


def write_plain_video(folder: Path, count: int) -> Path:
    files = _frames("images/{}.png", "depth/{}.png") | {"poses.txt": _table(_room()[2])}
    return _repeat_recording(folder, count, "{}", files)


def write_tum(folder: Path, count: int) -> Path:
    files, cameras = _frames("rgb/{}.png", "depth/{}.png", per_metre=5000), _room()[2]
    for kind in ("rgb", "depth"):
        files[f"{kind}.txt"] = "".join(f"{n} {kind}/{n}.png\n" for n in range(_RECORDING)).encode()
    turns = Rotation.from_matrix(cameras[:, :3, :3]).as_quat()
    files["groundtruth.txt"] = _table(np.c_[np.arange(_RECORDING), cameras[:, :3, 3], turns])
    return _repeat_recording(folder, count, "{}", files)


def write_seven_scenes(folder: Path, count: int) -> Path:
    files = _frames("frame-{}.color.png", "frame-{}.depth.png", "frame-{}.pose.txt")
    return _repeat_recording(folder, count, "seq-{:02}", files)


def write_scannet(folder: Path, count: int) -> Path:
    files = _frames("color/{}.png", "depth/{}.png", "pose/{}.txt")
    return _repeat_recording(folder, count, "{}", files)


def _write_records(file: Path, count: int, features: Mapping[str, bytes | int]) -> Path:
    """Write `count` copies of one `tf.train.Example`, and return `file`."""
    load_tensorflow()
    import tensorflow.compat.v1 as tf

    example = tf.train.Example()
    for name, value in features.items():
        feature = example.features.feature[name]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    file.parent.mkdir(parents=True)
    with tf.io.TFRecordWriter(str(file)) as writer:
        for _ in range(count):
            writer.write(example.SerializeToString())
    return file


def write_clip_records(folder: Path, count: int) -> Path:
    scene = boxes.random_box_scene(np.random.default_rng(3), 3)
    images, depths = zip(*(boxes.render(scene, view, _SIZE) for view in range(3)), strict=True)
    height, width = _SIZE
    arrays = {
        "dim": np.array([3, *_SIZE, 3], np.int32),
        "images": np.stack(images),
        "poses": np.linalg.inv(scene.cameras).astype("f"),
        "depth": depths[0],
        "filled": depths[0],
        "intrinsics": np.array([scene.focal * width] * 2 + [width / 2, height / 2], "f"),
    }
    features = {name: array.tobytes() for name, array in arrays.items()}
    return _write_records(folder / "clips.tfrecords", count, features)


# LiDAR


def write_kitti_objects(folder: Path, count: int) -> Path:
    ground = _RNG.uniform([4, -12, -1.7, 0], [40, 12, -1.7, 1], (2000, 4))
    car = _RNG.uniform([10, -0.8, -1.7, 0], [14, 0.8, -0.2, 1], (300, 4))
    calibration = (
        b"P2: 700 0 621 0 0 700 180 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\n"
        b"Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    )
    files = {
        "velodyne/{:06}.bin": np.vstack([ground, car]).astype("<f4").tobytes(),
        "calib/{:06}.txt": calibration,
        "label_2/{:06}.txt": b"Car 0 0 0 500 150 600 220 1.5 1.6 4 0 1.7 12 -1.5708\n",
    }
    return _repeat(folder, count, files)


@cache
def _drive() -> tuple[SyntheticDrive, list[bytes]]:
    """Return a drive and its scans."""
    drive = SyntheticDrive(ModelOptions(), _RECORDING, 1, False)
    return drive, [drive.scan(frame).astype("<f4").tobytes() for frame in range(_RECORDING)]


def write_kitti_odometry(folder: Path, count: int) -> Path:
    drive, scans = _drive()
    poses = BODY_TO_CAMERA @ np.linalg.inv(drive.poses[0]) @ drive.poses @ BODY_TO_CAMERA.T
    files = {f"velodyne/{frame:06}.bin": scan for frame, scan in enumerate(scans)}
    files |= {
        "calib.txt": b"Tr: " + _table([BODY_TO_CAMERA[:3]]),
        "poses.txt": _table(poses[:, :3]),
    }
    return _repeat_recording(folder, count, "sequences/1{:03}", files)


def write_kitti_raw(folder: Path, count: int) -> Path:
    drive, scans = _drive()
    size, start = (64, 192), datetime(2011, 9, 26)
    records = np.zeros((_RECORDING, 30))
    records[:, :2] = np.degrees(drive.poses[:, [1, 0], 3] / _EARTH_RADIUS)
    records[:, 3:6] = Rotation.from_matrix(drive.poses[:, :3, :3]).as_euler("xyz")
    records[:, [17, 18, 19, 11, 12, 13]] = np.vstack([drive.imu, drive.imu[-1:]])[:, :6]
    times = (start + timedelta(seconds=t) for t in np.append(0, drive.imu[:, 6].cumsum()))
    files = {"oxts/timestamps.txt": "\n".join(map(str, times)).encode()}
    for frame, scan in enumerate(scans):
        files[f"velodyne_points/data/{frame}.bin"] = scan
        files[f"image_02/data/{frame}.png"] = encode_png(drive.image(frame, size))
        files[f"oxts/data/{frame}.txt"] = _table([records[frame]])
    projection = _table([np.c_[drive.intrinsics(size), np.zeros(3)]])
    calibration = {
        "calib_cam_to_cam.txt": b"R_rect_00: " + _table([np.eye(3)]) + b"P_rect_02: " + projection,
        "calib_velo_to_cam.txt": b"T: 0 0 0\nR: " + _table([BODY_TO_CAMERA[:3, :3]]),
        "calib_imu_to_velo.txt": b"T: 0 0 0\nR: " + _table([np.eye(3)]),
    }
    _write(folder, calibration)
    return _repeat_recording(folder, count, "drive_{:04}", files)


# A model of the user's own


def _arrays(count: int) -> dict[str, np.ndarray]:
    """Return examples like MNIST's."""
    return {
        "image": _RNG.integers(0, 256, (count, 28, 28), np.uint8),
        "label": np.arange(count) % 10,
    }


def write_npz(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    np.savez(folder / "data.npz", **_arrays(count))
    return folder / "data.npz"


def write_h5(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(_arrays(count))
    return folder / "data.h5"


def write_class_folders(folder: Path, count: int) -> Path:
    return _repeat(folder, count // 10, {f"{label}/{{}}.png": _PICTURE for label in range(10)})


def write_records(folder: Path, count: int) -> Path:
    return _write_records(folder / "data.tfrecord", count, {"image": _MASK, "label": 1})


def write_csv(folder: Path, count: int) -> Path:
    rows = (f"{n % 10}" + f",{n / 7:.4f}" * 8 + "\n" for n in range(count))
    _write(folder, {"data.csv": ("label,a,b,c,d,e,f,g,h\n" + "".join(rows)).encode()})
    return folder / "data.csv"


def write_jsonl(folder: Path, count: int) -> Path:
    rows = (json.dumps({"label": n % 10, "tokens": [n % 997] * (1 + n % 30)}) for n in range(count))
    _write(folder, {"data.jsonl": "\n".join(rows).encode()})
    return folder / "data.jsonl"
