"""Tiny DeepV2D configs, and small data sets in every layout, written from synthetic scenes."""

from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from graphkit.config import with_settings
from graphkit.stage.settings import Settings, make_stage
from graphkit.stages.deepv2d.synthetic import boxes as synthetic
from support.reference import read_tsv, seeded_weights

#: Overrides that make both stages as cheap to build and run as they can be.
TINY = (
    "model.height=32",
    "model.width=48",
    "model.motion.iterations=1",
    "model.motion.flow_levels=1",
    "model.stereo.hourglass_levels=1",
    "inference.iterations=1",
    "validation.examples=2",
)
TINY_FLAGS = tuple(word for setting in TINY for word in ("--set", setting))
SIZE = (96, 128)
INTRINSICS = (108.8, 108.8, 63.5, 47.5)


def config(*overrides, stage="stage2", preset=None, data=(), val=()):
    """Resolve a stage's config from `key=value` overrides and training and validation paths."""
    values = {"data.paths": list(data), "data.val_paths": list(val)}
    return Settings(preset=preset, overrides=overrides, values=values).resolve(stage)


class RecordedCase:
    """A folder of the original's recordings: its batch, its weights and a stage of that size."""

    def __init__(self, folder, preset):
        self.folder, self.preset = folder, preset
        self.case = dict(np.load(folder / "case.npz"))
        self.weights = seeded_weights(folder / "variables.tsv", self.case["seed"])
        self.tolerances = read_tsv(folder / "tolerances.tsv")
        self.batch_size, self.frames, *self.size, _ = self.case["images"].shape
        self.batch = {
            "images": self.case["images"].astype("f"),
            "poses": self.case["poses"],
            "depth": self.case["depth_gt"],
            "filled": self.case["depth_filled"],
            "intrinsics": self.case["intrinsics"],
        }

    def stage(self, name="stage2", **settings):
        recorded = {
            "model.height": self.size[0],
            "model.width": self.size[1],
            "model.frames": self.frames,
            "model.metres_per_unit": 1,
            "model.stereo.planes": int(self.case["planes"]),
            "recipe.pose_noise": [0] * 6,
            "train.batch_size": self.batch_size,
        }
        preset = config(stage=name, preset=self.preset)
        return make_stage(with_settings(preset, recorded | settings))


def recording(frames=12, step=0.06):
    """Render a sideways pass through a scene, with `step` metres between frames.

    Returns RGB images, depths in metres and camera-to-world poses, which the `write_*` functions
    take.
    """
    room = synthetic.random_box_scene(np.random.default_rng(3), frames)
    cameras = np.tile(room.cameras[0], (frames, 1, 1))
    for number, camera in enumerate(cameras):
        camera[:3, 3] += camera[:3, :3] @ [step * (number - frames / 2), 0, 0]
        camera[:3, :3] = (
            camera[:3, :3] @ Rotation.from_rotvec([0, step * number / 30, 0]).as_matrix()
        )
    room = replace(room, cameras=cameras, focal=INTRINSICS[0] / SIZE[1])
    images, depths = zip(*(synthetic.render(room, v, SIZE) for v in range(frames)), strict=True)
    return images, depths, cameras


def _save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".txt":
        np.savetxt(path, np.atleast_2d(content))
    else:
        Image.fromarray(content).save(path)


def _stored(depth, per_metre=1000):
    return np.rint(depth * per_metre).astype(np.uint16)


def write_plain(folder, images, depths, cameras):
    for number, (image, depth) in enumerate(zip(images, depths, strict=True)):
        _save(folder / f"images/{number}.png", image)
        _save(folder / f"depth/{number}.png", _stored(depth))
    _save(folder / "poses.txt", cameras[:, :3].reshape(-1, 12))
    _save(folder / "intrinsics.txt", INTRINSICS)
    return folder


def write_tum(folder, images, depths, cameras):
    times = 1000 + np.arange(len(images)) / 10
    for time, image, depth in zip(times, images, depths, strict=True):
        _save(folder / f"rgb/{time:.2f}.png", image)
        _save(folder / f"depth/{time:.2f}.png", _stored(depth, 5000))
    for kind, lag in (("rgb", 0), ("depth", 0.01)):
        lines = [f"{time + lag:.2f} {kind}/{time:.2f}.png\n" for time in times]
        (folder / f"{kind}.txt").write_text("# timestamp filename\n" + "".join(lines))
    turns = Rotation.from_matrix(cameras[:, :3, :3]).as_quat()
    _save(folder / "groundtruth.txt", np.column_stack([times - 0.004, cameras[:, :3, 3], turns]))
    _save(folder / "intrinsics.txt", INTRINSICS)
    return folder


def _camera_matrix(size):
    matrix = np.eye(size)
    matrix[[0, 1, 0, 1], [0, 1, 2, 2]] = INTRINSICS
    return matrix


def write_seven_scenes(folder, images, depths, cameras, sequence="seq-01"):
    for number, (image, depth, camera) in enumerate(zip(images, depths, cameras, strict=True)):
        stem = f"{sequence}/frame-{number:06}"
        _save(folder / f"{stem}.color.png", image)
        _save(folder / f"{stem}.depth.png", _stored(depth))
        _save(folder / f"{stem}.pose.txt", camera)
    _save(folder / "camera-intrinsics.txt", _camera_matrix(3))
    return folder


def write_scannet(folder, images, depths, cameras):
    for number, (image, depth, camera) in enumerate(zip(images, depths, cameras, strict=True)):
        _save(folder / f"color/{number}.png", image)
        _save(folder / f"depth/{number}.png", _stored(depth))
        _save(folder / f"pose/{number}.txt", camera)
    _save(folder / "intrinsic/intrinsic_color.txt", _camera_matrix(4))
    return folder


def write_records(folder, images, depths, cameras):
    """Write one TFRecord file. Each record has a keyframe and the four frames after it."""
    import tensorflow.compat.v1 as tf

    folder.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / "clips.tfrecords")) as writer:
        for start in range(len(images) - 4):
            arrays = {
                "id": np.int32(start),
                "dim": np.int32([5, *SIZE, 3]),
                "images": np.stack(images[start : start + 5])[..., ::-1],
                "poses": np.linalg.inv(cameras[start : start + 5]).astype("f"),
                "depth": depths[start],
                "filled": depths[start],
                "intrinsics": np.float32(INTRINSICS),
            }
            example = tf.train.Example()
            for name, array in arrays.items():
                example.features.feature[name].bytes_list.value.append(array.tobytes())
            writer.write(example.SerializeToString())
    return folder


WRITERS = {
    "plain folder": write_plain,
    "TUM RGB-D": write_tum,
    "7-Scenes": write_seven_scenes,
    "ScanNet": write_scannet,
    "TFRecords": write_records,
}
