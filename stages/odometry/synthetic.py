"""Synthetic drives: a car that speeds up, slows down and turns through a town of boxes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.spatial.transform import Rotation

from graphkit.geometry import BODY_TO_CAMERA, Hits, cast_rays, rigid
from graphkit.stages.odometry.drive import Drive, imu_steps
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.poses import GRAVITY
from graphkit.stages.odometry.range_image import cell_directions

SENSOR_HEIGHT = 1.65
_MAX_RANGE = 40.0  # metres that either sensor sees
_RUN_UP = 6.0  # seconds of road before the first frame and after the last, to have a town there
_CLEARANCE = 2.0  # metres between the route and anything solid
_SPEEDS = (1.0, 15.0)
_RANGE_NOISE = 0.02
_IMU_NOISE = np.repeat([0.003, 0.1], 3)  # rad/s and m/s^2, per sample
_IMU_BIAS = np.repeat([0.001, 0.05], 3)
_SKY = (170, 200, 235)


class Route:
    """A smooth random motion over flat ground. `position` and `angles` are splines over seconds."""

    def __init__(self, seconds: float, rng: np.random.Generator) -> None:
        knots = np.arange(-_RUN_UP, seconds + _RUN_UP + 4, 4.0)
        times = np.arange(knots[0], knots[-1], 0.1)
        speed = PchipInterpolator(knots, rng.uniform(*_SPEEDS, len(knots)))(times)
        bends = rng.normal(0, 0.025, len(knots)) * (rng.random(len(knots)) < 0.7)
        yaw_rate = 0.4 * np.tanh(PchipInterpolator(knots, bends)(times) * speed / 0.4)
        yaw = CubicSpline(times, yaw_rate).antiderivative()(times)
        velocity = np.column_stack([speed * np.cos(yaw), speed * np.sin(yaw), 0 * speed])
        sway_knots = np.arange(knots[0], knots[-1] + 1)
        sway = CubicSpline(sway_knots, rng.normal(0, 0.006, (len(sway_knots), 2)))(times)
        self.times = times
        self.position = CubicSpline(times, velocity).antiderivative()
        self.angles = CubicSpline(times, np.column_stack([yaw, sway]))

    def rotation(self, times: np.ndarray) -> Rotation:
        """Return the rotations from body to world at `times` [N], in seconds."""
        return Rotation.from_euler("ZYX", self.angles(times))

    def ideal_imu(self, times: np.ndarray) -> np.ndarray:
        """Return noise-free rates and accelerations [N, 6] in the body frame, gravity included.

        `times` [N] are in seconds. Each row is 3 angular rates (rad/s), then 3 accelerations
        (m/s^2).
        """
        instant = 1e-3
        turn = self.rotation(times - instant / 2).inv() * self.rotation(times + instant / 2)
        force = self.position(times, 2) + np.array([0, 0, GRAVITY])
        return np.hstack([turn.as_rotvec() / instant, self.rotation(times).inv().apply(force)])


@dataclass(frozen=True)
class Town:
    """K upright boxes, of which the first is the ground. The sensor moves at height 0."""

    centres: np.ndarray  # [K, 3]
    half_sizes: np.ndarray  # [K, 3]
    rotations: np.ndarray  # [K, 3, 3]
    colours: np.ndarray  # [K, 3] in [0, 1]

    def cast(self, pose: np.ndarray, directions: np.ndarray) -> tuple[Hits, np.ndarray]:
        """Cast rays along body-frame `directions` [N, 3] from `pose` [4, 4], body to world.

        Returns the hits, and the colours [N, 3] of the boxes that were hit.
        """
        origin = pose[:3, 3]
        gaps = np.linalg.norm(self.centres - origin, axis=1)
        near = np.flatnonzero(gaps - np.linalg.norm(self.half_sizes[:, :2], axis=1) < _MAX_RANGE)
        boxes = self.centres[near], self.half_sizes[near], self.rotations[near]
        hits = cast_rays(origin, directions @ pose[:3, :3].T, *boxes)
        return hits, self.colours[near[hits.box]]


def build_town(route: Route, rng: np.random.Generator) -> Town:
    """Return a town with random houses and parked cars along both sides of the route."""
    road, heading = route.position(route.times), route.angles(route.times)[:, 0]
    travelled = np.append(0, np.linalg.norm(np.diff(road, axis=0), axis=1).cumsum())
    houses = (7.0, (8, 16), (1.5, 1.5, 1.5), (4, 4, 5))
    cars = (11.0, (3.5, 6), (1.5, 0.7, 0.7), (2.5, 1, 1.1))
    extent = np.abs(road).max() + 2 * _MAX_RANGE
    centres, halves, yaws = [[0, 0, -SENSOR_HEIGHT - 1]], [np.array([extent, extent, 1])], [0.0]
    for spacing, offsets, smallest, largest in (houses, cars):
        for number, place in enumerate(np.arange(0, travelled[-1] - spacing, spacing)):
            at = np.searchsorted(travelled, place + rng.uniform(0, spacing))
            half = rng.uniform(smallest, largest)
            left = rng.uniform(*offsets) * (-1) ** number
            x, y = road[at, :2] + left * np.array([-np.sin(heading[at]), np.cos(heading[at])])
            yaw = heading[at] + rng.normal(0, 0.2)
            axes = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
            outside = np.abs((road[:, :2] - [x, y]) @ axes) - half[:2]
            if outside.max(axis=1).min() > _CLEARANCE:  # the route may pass by a second time
                centres.append([x, y, half[2] - SENSOR_HEIGHT])
                halves.append(half)
                yaws.append(yaw)
    rotations = Rotation.from_rotvec(np.outer(yaws, [0, 0, 1])).as_matrix()
    colours = rng.uniform(0.1, 0.9, (len(yaws), 3))
    colours[0] = 0.4
    return Town(np.array(centres), np.array(halves), rotations, colours)


class SyntheticDrive(Drive):
    """A synthetic drive of `length` frames, which are rendered on demand.

    `number` and `held_out`, which marks a validation drive, are its only random seeds.
    """

    has_poses = has_imu = True

    def __init__(self, options: ModelOptions, length: int, number: int, held_out: bool) -> None:
        super().__init__(options)
        self.name = f"synthetic {'validation ' if held_out else ''}drive {number}"
        self.length = length
        self._seed = (number, int(held_out))

    def scan(self, index: int) -> np.ndarray:
        hits, colours = self._town.cast(self.poses[index], self._beams)
        distance = hits.distance + self._rng(4, index).normal(0, _RANGE_NOISE, len(colours))
        seen = distance < _MAX_RANGE
        return np.column_stack([self._beams[seen] * distance[seen, None], colours[seen, 0]])

    def image(self, index: int, size: tuple[int, int]) -> np.ndarray:
        rows, columns = np.indices(size).reshape(2, -1)
        pixels = np.column_stack([columns, rows, np.ones_like(rows)])
        rays = pixels @ np.linalg.inv(self.intrinsics(size)).T @ BODY_TO_CAMERA[:3, :3]
        hits, colours = self._town.cast(self.poses[index], rays)
        seen = hits.distance < _MAX_RANGE
        waves = np.sin(hits.local * 1.3 + np.sin(0.7 * np.roll(hits.local, 1, axis=1)))
        shade = 0.8 + 0.1 * hits.axis + 0.15 * waves.sum(axis=1)
        lit = np.where(seen[:, None], 255 * colours * shade[:, None], _SKY)
        return lit.clip(0, 255).astype(np.uint8).reshape(*size, 3)

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray:
        """Return a camera matrix [3, 3] with KITTI's field of view, for images of `size` (H, W)."""
        height, width = size
        return np.array(
            [[0.58 * width, 0, (width - 1) / 2], [0, 1.9 * height, (height - 1) / 2], [0, 0, 1]]
        )

    def _load_poses(self) -> np.ndarray:
        route, times = self._route, self._times
        return rigid(route.rotation(times).as_matrix(), route.position(times))

    def _load_imu(self) -> np.ndarray:
        rng = self._rng(3)
        errors = rng.normal(0, _IMU_BIAS) + rng.normal(0, _IMU_NOISE, (self.length, 6))
        return imu_steps(self._route.ideal_imu(self._times) + errors, self._times)

    def _rng(self, *purpose: int) -> np.random.Generator:
        """Return a generator seeded by this drive and by `purpose`, which selects a stream."""
        return np.random.default_rng([*self._seed, *purpose])

    @cached_property
    def _times(self) -> np.ndarray:
        return self._rng(0).uniform(0.097, 0.107, self.length).cumsum()

    @cached_property
    def _route(self) -> Route:
        return Route(self._times[-1], self._rng(1))

    @cached_property
    def _town(self) -> Town:
        return build_town(self._route, self._rng(2))

    @cached_property
    def _beams(self) -> np.ndarray:
        return cell_directions(self.options.size)
