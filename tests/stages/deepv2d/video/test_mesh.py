"""Fusing views into a mesh: on shapes that are known exactly, and on a real kitchen."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.video.cloud import Cloud
from graphkit.stages.deepv2d.video.depth.maps import View
from graphkit.stages.deepv2d.video.meshing import volume
from graphkit.stages.deepv2d.video.meshing.anchoring import anchored, anchored_if_better
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh
from graphkit.stages.deepv2d.video.meshing.mesher import fuse
from graphkit.stages.deepv2d.video.sparse_points import SparsePoints
from support.cli import graphkit

INTRINSICS = np.array([100, 100, 39.5, 39.5])
RAYS = back_project(np.ones((80, 80)), INTRINSICS)


def view_of(depth, pose, colour=(200, 100, 0)):
    colours = np.full((80, 80, 3), colour, np.uint8)
    return View(depth.astype(np.float32), depth > 0, colours, INTRINSICS, pose)


def ball_views():
    """Fourteen views from all sides, 3 away from the centre of a ball of radius 1."""
    squares = np.sum(RAYS**2, 2)
    discriminant = 9 - 8 * squares
    depth = np.where(discriminant > 0.2, (3 - np.sqrt(np.abs(discriminant))) / squares, 0)
    angles = [(0, 45 * n) for n in range(8)] + [(up, 120 * n) for up in (-60, 60) for n in range(3)]
    turns = Rotation.from_euler("XY", angles, degrees=True).as_matrix()
    return [view_of(depth, rigid(turn, np.array([0, 0, 3.0]))) for turn in turns]


def wall_views(depths):
    """Views of a wall at each of `depths`, from a camera that steps to the right."""
    poses = [rigid(np.eye(3), np.array([-0.1 * n, 0, 0])) for n in range(len(depths))]
    return [view_of(np.full((80, 80), d), pose) for d, pose in zip(depths, poses, strict=True)]


def test_a_ball_seen_from_all_sides_is_closed_and_faces_outwards():
    mesh = fuse(ball_views(), 0.05)
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert np.abs(np.linalg.norm(mesh.vertices, axis=1) - 1).max() < 0.02
    assert solid.is_watertight and solid.volume == pytest.approx(4 / 3 * np.pi, rel=0.03)
    assert (mesh.colours == [200, 100, 0]).all()


def test_a_road_seen_at_a_grazing_angle_has_no_holes():
    depth = np.where(RAYS[..., 1] > 0.1, 1 / RAYS[..., 1], 0)
    views = [view_of(depth, rigid(np.eye(3), np.array([0, 0, -0.3 * n]))) for n in range(6)]
    mesh = fuse(views, 0.05)
    middle = [(0, 1, along) for along in np.linspace(3, 8, 50)]
    assert KDTree(mesh.vertices).query(middle)[0].max() < 0.05


def test_a_view_that_looks_through_the_wall_adds_no_second_one():
    mesh = fuse(wall_views([2, 2, 2.5, 2, 2]), 0.04)
    behind_the_middle = np.abs(mesh.vertices[:, :2] - [0.2, 0]).max(1) < 0.7
    assert behind_the_middle.sum() > 1000
    np.testing.assert_allclose(mesh.vertices[behind_the_middle, 2], 2, atol=0.005)


def test_a_large_surface_gets_larger_voxels_and_keeps_its_area(monkeypatch):
    monkeypatch.setattr(volume, "_MOST_SEEDS", 300)
    mesh = fuse(wall_views([2.0]), 0.02)
    assert len(mesh.vertices) < 600
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).area == pytest.approx(1.6**2, rel=0.15)


def test_views_without_depth_give_an_empty_mesh():
    assert len(fuse([], 0.1).faces) == len(fuse(wall_views([0.0, 0.0]), 0.1).faces) == 0


def test_simplifying_keeps_the_shape_and_small_parts_are_removed():
    ball, crumb = trimesh.creation.icosphere(4), trimesh.creation.box(bounds=[[3] * 3, [4] * 3])
    both = ball + crumb
    mesh = Mesh(both.vertices, np.zeros((len(both.vertices), 3), np.uint8), both.faces)
    small = mesh.without_islands(13).simplified(400)
    assert 150 < len(small.vertices) <= 400
    assert trimesh.Trimesh(small.vertices, small.faces).volume == pytest.approx(4.19, rel=0.06)


def test_anchoring_removes_a_shift_of_inverse_depth_despite_wrong_points():
    depth = 1 / (0.5 + RAYS[..., 0] ** 2 + 0.3 * RAYS[..., 1])
    points = (RAYS * depth[..., None])[::7, ::7].reshape(-1, 3).copy()
    points[::6] *= 1.4
    shifted = view_of(1 / (1 / depth - 0.05 + 0.04 * RAYS[..., 0]), np.eye(4))
    np.testing.assert_allclose(
        anchored(shifted, points, np.ones(len(points))).depth, depth, rtol=0.01
    )


@pytest.mark.parametrize(("depths", "points_at"), [(2 + 0.03 * np.arange(8), 2), ([2.0] * 8, 2.2)])
def test_views_are_anchored_only_if_they_then_agree_better(depths, points_at):
    views = wall_views(depths)
    world = np.random.default_rng(0).uniform([0, -0.7, points_at], [0.7, 0.7, points_at], (50, 3))
    points = SparsePoints(world, np.repeat(range(8), 50), np.tile(range(50), 8), np.zeros((400, 2)))
    result = anchored_if_better(views, range(8), points, np.array([view.pose for view in views]))
    np.testing.assert_allclose([result[n].depth for n in range(8)], 2, rtol=0.01)


def test_points_seen_from_afar_share_larger_cells():
    line = np.outer(np.arange(0.05, 8, 0.1), [1, 0, 0])
    cloud = Cloud(0.5, np.zeros(3))
    cloud.add(line, np.zeros((80, 3)), coarseness=np.where(line[:, 0] < 4, 0.7, 3))
    along = np.sort(cloud.points()[0][:, 0])
    np.testing.assert_allclose(along, [*np.arange(0.25, 4, 0.5), 5, 7], atol=1e-5)


def thinned(points, side=0.02):
    return points[np.unique(np.floor(points / side).astype(int), axis=0, return_index=True)[1]]


def f_score(points, truth, reach=0.05):
    """Both sets are thinned first, so that a surface counts by its area and not by its points."""
    points, truth = thinned(points), thinned(truth)
    precision, recall = (
        np.mean(KDTree(to).query(start, distance_upper_bound=reach)[0] < reach)
        for start, to in ((points, truth), (truth, points))
    )
    return 2 * precision * recall / (precision + recall)


@pytest.mark.slow
@pytest.mark.grappler
def test_the_kitchens_mesh_is_at_least_as_good_as_its_cloud(shared, tmp_path):
    folder = shared / "data/7scenes/redkitchen/seq-01"
    cameras = np.array([np.loadtxt(file) for file in sorted(folder.glob("*.pose.txt"))])
    left, _, right = np.linalg.svd(cameras[:, :3, :3])  # the files' rotations are rounded
    cameras[:, :3, :3] = left @ right
    np.savetxt(tmp_path / "true.txt", cameras.reshape(-1, 16))
    graphkit(
        "predict",
        "rooms",
        folder,
        "--poses",
        tmp_path / "true.txt",
        "--export",
        "mesh",
        "--output",
        tmp_path,
    )
    truth = []
    for file, camera in zip(sorted(folder.glob("*.depth.png"))[::5], cameras[::5], strict=True):
        depth = np.array(Image.open(file)) / 1000
        seen = back_project(depth, np.array([585, 585, 320, 240]))[(depth > 0) & (depth < 65)]
        truth.append(thinned(seen[::3] @ camera[:3, :3].T + camera[:3, 3]))
    samples = trimesh.sample.sample_surface(trimesh.load(tmp_path / "mesh.ply"), 400_000, seed=0)[0]
    mesh = f_score(samples, np.vstack(truth))
    cloud = f_score(trimesh.load(tmp_path / "points.ply").vertices, np.vstack(truth))
    print(f"F-score at 5 cm: mesh {mesh:.3f}, cloud {cloud:.3f}")  # noqa: T201
    assert mesh >= cloud > 0.3
