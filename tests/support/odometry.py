"""Tiny odometry settings, and small drives written to disk in KITTI's layouts."""

from datetime import datetime, timedelta

import numpy as np
import tensorflow.compat.v1 as tf
from scipy.spatial.transform import Rotation

from graphkit.config.resolve import resolve_config
from graphkit.formats.images import encode_png
from graphkit.stages.odometry.options import ModelOptions, OdometryConfig
from graphkit.stages.odometry.synthetic import SyntheticDrive
from graphkit.tower.variables import assign, model_scope

TINY = [
    "model.height=4",
    "model.width=16",
    "model.channel_scale=0.02",
    "model.lstm_units=4",
    "data.window=2",
    "data.synthetic_drives=1",
    "data.synthetic_frames=21",
    "train.batch_per_tower=2",
]
LIDAR_TO_CAMERA = np.array([[0, -1, 0, 0.01], [0, 0, -1, -0.08], [1, 0, 0, -0.27], [0, 0, 0, 1.0]])
IMU_CALIBRATION = "calib_time: 25-May-2012 16:47:16\nR: 1 0 0 0 1 0 0 0 1\nT: 0 0 0\n"


def odometry_config(*overrides, preset=None, data=None):
    flags = {"data.paths": [data]} if data else {}
    return resolve_config(
        OdometryConfig, "odometry", preset=preset, overrides=overrides, flags=flags
    )


def compute(build, weights=None):
    """Build tensors in a fresh graph and return their values. `weights` replace initial values."""
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.Session(config=config) as session, model_scope(0):
        fetches = build()
        variables = {variable.op.name: variable for variable in tf.global_variables()}
        if weights is None:
            session.run(tf.global_variables_initializer())
        else:
            assign(session, variables, weights)
        return session.run(fetches)


def random_poses(rng, count):
    """[count, 4, 4] with any rotation."""
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    poses[:, :3, 3] = rng.normal(size=(count, 3))
    return poses


def row(matrix):
    return " ".join(f"{value:.9e}" for value in matrix[:3].ravel())


def write_pose_file(path, poses):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row(pose)}\n" for pose in poses))
    return path


def write_oxts(folder, rates, accelerations, times, first=0):
    """Records numbered from `first`, with a time stamp for each of them."""
    (folder / "data").mkdir(parents=True)
    for number, (rate, acceleration) in enumerate(zip(rates, accelerations, strict=True), first):
        record = np.zeros(30)
        record[11:14], record[17:20] = acceleration, rate
        np.savetxt(folder / "data" / f"{number:010d}.txt", record[None])
    start = datetime(2011, 9, 30, 23, 59, 59)
    stamps = [f"{start + timedelta(seconds=time):%Y-%m-%d %H:%M:%S.%f}000\n" for time in times]
    (folder / "timestamps.txt").write_text("".join(stamps))


def write_sequence(root, name="00", frames=8, imu=False, images=False, number=1, size=(8, 64)):
    """Write a synthetic drive as an odometry sequence. Returns the drive."""
    drive = SyntheticDrive(ModelOptions(height=size[0], width=size[1]), frames, number, False)
    folder = root / "sequences" / name
    (frame_folder := folder / ("image_2" if images else "velodyne")).mkdir(parents=True)
    for index in range(frames):
        if images:
            (frame_folder / f"{index:06d}.png").write_bytes(encode_png(drive.image(index, size)))
        else:
            drive.scan(index).astype("<f4").tofile(frame_folder / f"{index:06d}.bin")
    camera = np.column_stack([drive.intrinsics(size), np.zeros(3)])
    (folder / "calib.txt").write_text(
        f"P0: {row(camera)}\nP2: {row(camera)}\nTr: {row(LIDAR_TO_CAMERA)}\n"
    )
    times = np.append(0, drive.imu[:, 6].cumsum())
    np.savetxt(folder / "times.txt", times)
    to_camera = drive.to_camera if images else LIDAR_TO_CAMERA
    poses = to_camera @ np.linalg.inv(drive.poses[0]) @ drive.poses @ np.linalg.inv(to_camera)
    write_pose_file(root / "poses" / f"{name}.txt", poses)
    if imu:
        samples = np.vstack([drive.imu, drive.imu[-1:]])
        write_oxts(folder / "oxts", samples[:, :3], samples[:, 3:6], times)
        (folder / "calib_imu_to_velo.txt").write_text(IMU_CALIBRATION)
    return drive
