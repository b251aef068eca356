"""`predict --export`, read back with pycolmap and trimesh, and the files beside the depth."""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import graphkit as library
from graphkit import InputError, Outputs
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.video.depth_files import depth_step
from graphkit.stages.deepv2d.video.exports.colmap import write_model
from graphkit.stages.deepv2d.video.exports.frames import ExportedFrames, choose_frames
from graphkit.stages.deepv2d.video.exports.nerfstudio import polynomial_lens, transforms_json
from graphkit.stages.deepv2d.video.sparse_points import SparsePoints
from graphkit.stages.deepv2d.video.tracking.distances import Distances
from support import videos
from support.cli import contents, graphkit
from support.videos import QUICK, encode, report, save_frames, walk

EVERYTHING = ("--export", "colmap, nerfstudio", "--export", "mesh")
PLAIN = set(videos.FILES)
RATIONAL = [0.4, -0.1, 0.001, -0.002, 0.01, 0.6, -0.05, 0.02]


def predict(source, output, *flags, status=0):
    return graphkit("predict", "rooms", *QUICK, source, "--output", output, *flags, status=status)


def names(folder):
    return {file.name for file in folder.iterdir()}


def posed_frames(folder):
    """Save twelve frames of a walk with their intrinsics. Return their folder and the flags."""
    room, images, cameras = walk(frames=12)
    frames = save_frames(folder / "frames", images)
    np.savetxt(frames / "intrinsics.txt", [room.intrinsics])
    np.savetxt(folder / "true.txt", cameras.reshape(-1, 16))
    return frames, "--poses", folder / "true.txt"


def true_surface():
    room, _, cameras = walk(frames=12)
    seen = [back_project(room.depth(c), room.intrinsics) @ c[:3, :3].T + c[:3, 3] for c in cameras]
    return KDTree(np.reshape(seen, (-1, 3)))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    frames, *flags = posed_frames(folder)
    printed = predict(frames, folder / "out", *flags, *EVERYTHING).stdout
    assert {Path(line).name for line in printed.splitlines()} == names(folder / "out")
    return folder / "out"


@pytest.mark.slow
def test_colmap_has_the_true_cameras_and_points_on_the_true_surface(exported):
    room, images, cameras = walk(frames=12)
    model = pycolmap.Reconstruction(exported / "sparse/0")
    (camera,) = model.cameras.values()
    assert (camera.model.name, camera.height, camera.width) == ("PINHOLE", 120, 160)
    assert camera.params == pytest.approx(room.intrinsics + np.array([0, 0, 0.5, 0.5]))
    assert names(exported / "images") == {f"{number}.jpg" for number in range(12)}
    offsets, tints = [], []
    for number, picture in enumerate(images):
        image = model.find_image_with_name(f"{number}.jpg")
        np.testing.assert_allclose(
            image.cam_from_world().inverse().matrix(), cameras[number, :3], atol=1e-5
        )
        saved = np.array(Image.open(exported / "images" / image.name), int)
        assert np.abs(saved - picture).mean() < 3
        for seen in image.points2D:
            point = model.points3D[seen.point3D_id]
            offsets.append(image.project_point(point.xyz) - seen.xy)
            column, row = np.clip(seen.xy, 0, [159, 119]).astype(int)
            tints.append(point.color - saved[row, column])
    assert len(offsets) > 500 and np.abs(np.median(offsets, 0)).max() < 0.1
    assert np.median(np.abs(tints)) < 10
    assert model.compute_mean_reprojection_error() == pytest.approx(
        np.linalg.norm(offsets, axis=1).mean(), rel=0.3
    )
    assert min(point.track.length() for point in model.points3D.values()) >= 2
    assert np.median(true_surface().query([p.xyz for p in model.points3D.values()])[0]) < 0.03


@pytest.mark.slow
def test_nerfstudios_cameras_see_the_cloud_in_the_colours_of_their_pictures(exported):
    meta = json.loads((exported / "transforms.json").read_text())
    cloud = trimesh.load(exported / meta["ply_file_path"])
    assert len(meta["frames"]) == 12 and (meta["h"], meta["w"]) == (120, 160)
    for frame in meta["frames"][::5]:
        x, up, back = trimesh.transform_points(
            cloud.vertices, np.linalg.inv(frame["transform_matrix"])
        ).T
        column, row = meta["cx"] + meta["fl_x"] * x / -back, meta["cy"] - meta["fl_y"] * up / -back
        inside = (back < 0) & (column > 0) & (column < 160) & (row > 0) & (row < 120)
        picture = np.array(Image.open(exported / frame["file_path"]), int)
        errors = (
            picture[row[inside].astype(int), column[inside].astype(int)] - cloud.colors[inside, :3]
        )
        assert inside.mean() > 0.3 and np.median(np.abs(errors)) < 6 and "mask_path" not in frame


@pytest.mark.slow
def test_the_mesh_lies_on_the_true_surface_and_is_in_the_viewer(exported):
    mesh = trimesh.load(exported / "mesh.ply")
    assert len(mesh.faces) > 5000 and mesh.visual.vertex_colors[:, :3].std() > 10
    assert np.median(true_surface().query(mesh.vertices)[0]) < 0.1
    assert "data-faces" in (exported / "viewer.html").read_text()


@pytest.mark.slow
def test_confidence_has_8_bits_and_is_zero_just_where_depth_is(exported):
    for name, depth in zip(videos.column(exported, "name"), videos.depths(exported), strict=True):
        confidence = Image.open(exported / f"confidence/{name}.png")
        assert confidence.mode == "L"
        np.testing.assert_array_equal(np.array(confidence) > 0, depth > 0)
    assert (
        report(exported)["distortion"] == [0, 0, 0, 0] and report(exported)["depth_step"] == 0.001
    )


@pytest.mark.slow
def test_a_second_run_leaves_nothing_of_the_first_but_the_users_files(exported, tmp_path):
    output = shutil.copytree(exported, tmp_path / "out")
    (output / "images/3.jpg").write_bytes(b"retouched")
    (output / "confidence/mine.png").write_bytes(b"mine")
    predict(save_frames(tmp_path / "few", walk()[1][:3], "abc"), output, "--sequence")
    assert names(output) == PLAIN | {"images"} and names(output / "images") == {"3.jpg"}
    assert names(output / "confidence") == {"a.png", "b.png", "c.png", "mine.png"}


@pytest.mark.slow
def test_an_export_that_gives_the_poses_is_neither_replaced_nor_removed(exported, tmp_path):
    output = shutil.copytree(exported, tmp_path / "out")
    before, frames, flags = (
        contents(output / "sparse"),
        exported.parent / "frames",
        ("--poses", output / "sparse/0"),
    )
    assert "is an input" in predict(frames, output, *flags, "--export", "colmap", status=2).stderr
    predict(frames, output, *flags)
    assert contents(output / "sparse") == before


@pytest.mark.slow
def test_poses_in_a_huge_unit_still_give_useful_depth_files(exported, tmp_path):
    model = pycolmap.Reconstruction(exported / "sparse/0")
    model.transform(pycolmap.Sim3d(1000, pycolmap.Rotation3d(), np.zeros(3)))
    model.write(tmp_path)
    said = predict(exported.parent / "frames", tmp_path / "out", "--poses", tmp_path).stderr
    step, (room, _, cameras) = report(tmp_path / "out")["depth_step"], walk(frames=12)
    stored = np.array(Image.open(tmp_path / "out/depth/5.png"))
    assert "in the poses' unit" in said and "metres" not in said
    assert f"by {step:g} instead" in said
    assert np.median(step * stored / room.depth(cameras[5])) == pytest.approx(1000, rel=0.15)


@pytest.mark.slow
def test_a_phones_masked_video_is_exported_upright_with_its_masks(tmp_path):
    _, images, _ = walk(frames=12, size=(176, 96))
    video = encode(tmp_path / "phone.mov", [np.rot90(image) for image in images], turn=(-90,))
    mask = np.full((176, 96), 255, np.uint8)
    mask[150:, :40] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    predict(video, tmp_path / "out", "--mask", tmp_path / "mask.png", "--export", "nerfstudio")
    frame = json.loads((tmp_path / "out/transforms.json").read_text())["frames"][4]
    assert (
        np.abs(np.array(Image.open(tmp_path / "out" / frame["file_path"]), int) - images[4]).mean()
        < 6
    )
    saved = np.array(Image.open(tmp_path / "out" / frame["mask_path"]))
    assert not saved[150:, :40].any() and np.mean(saved == mask) > 0.95
    assert names(tmp_path / "out") == PLAIN | {"images", "masks", "transforms.json"}


@pytest.mark.slow
def test_only_the_placed_frames_of_the_main_shot_are_exported(tmp_path):
    _, images, _ = walk(frames=12)
    red = [image * np.uint8([1, 0, 0]) for image in walk(0, frames=7)[1]]
    shown = [*red, *images[:6], 0 * images[0], *images[6:]]
    predict(save_frames(tmp_path / "frames", shown), tmp_path / "out", "--export", "colmap")
    expected = {f"{number}.jpg" for number in range(7, 20) if number != 13}
    model = pycolmap.Reconstruction(tmp_path / "out/sparse/0")
    assert (
        {image.name for image in model.images.values()}
        == expected
        == names(tmp_path / "out/images")
    )


def test_a_video_without_parallax_says_that_nothing_is_exported(tmp_path):
    said = predict(
        save_frames(tmp_path / "still", walk()[1][:1] * 4), tmp_path / "out", *EVERYTHING
    ).stderr
    assert "Nothing is exported for colmap or nerfstudio" in said and "no mesh.ply" in said
    assert names(tmp_path / "out") == PLAIN


@pytest.fixture(scope="module")
def model():
    with library.load_model("rooms") as loaded:
        yield loaded


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        ("transforms.json", "transforms.json would be overwritten"),
        ("mesh.ply", "mesh.ply would be overwritten"),
        ("images/1.jpg", "1.jpg would be overwritten"),
        ("confidence/1.png", "1.png would be overwritten"),
        ("sparse/0/images.bin", "images.bin would be overwritten"),
        ("sparse/0/cameras.txt", "cameras.txt belongs to an earlier model"),
        ("sparse/0/points3D.ply", "points3D.ply belongs to an earlier model"),
    ],
)
def test_a_users_file_stops_the_export_before_anything_is_written(tmp_path, model, mine, message):
    frames, file = save_frames(tmp_path / "frames", walk()[1][:2]), tmp_path / "out" / mine
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    with pytest.raises(InputError, match=message):
        library.predict(model, [frames], tmp_path / "out", export=["colmap", "nerfstudio", "mesh"])
    assert contents(tmp_path / "out") == {mine: b"mine"}


@pytest.mark.parametrize("inner", [".", "images", "rgb"])
def test_frames_are_not_exported_among_those_they_come_from(tmp_path, model, inner):
    save_frames(tmp_path / "scene" / inner, walk()[1][:2])
    with pytest.raises(InputError, match="holds the input frames"):
        library.predict(model, [tmp_path / "scene"], tmp_path / "scene", export="nerfstudio")


def test_an_unknown_format_or_a_missing_library_is_reported_first(tmp_path, model, monkeypatch):
    with pytest.raises(InputError, match=r"no format 'colmp'\. Did you mean 'colmap'"):
        library.predict(model, [tmp_path], tmp_path / "out", export="mesh,colmp")
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(InputError, match="needs pycolmap"):
        library.predict(model, [tmp_path], tmp_path / "out", export="colmap")


def test_a_stage_with_the_plain_signature_works_and_refuses_the_options(
    tmp_path, model, monkeypatch
):
    def predict_sequence(model, inputs, output, intrinsics, poses):
        return [poses]

    monkeypatch.setattr(model.stage, "predict_sequence", predict_sequence)
    assert library.predict(model, [tmp_path], tmp_path / "out", poses="a.txt") == [Path("a.txt")]
    for name in ("mask", "export"):
        with pytest.raises(InputError, match=f"takes no --{name}"):
            library.predict(model, [tmp_path], tmp_path / "out", **{name: "mesh"})


class GreyVideo:
    """Stands for a video that was tracked at a third of its height and a quarter of its width."""

    size = (100, 100)

    def image(self, frame):
        return np.full((100, 100, 3), 40 * frame, np.uint8)


@pytest.mark.parametrize(
    ("distortion", "name"),
    [
        ([], "PINHOLE"),
        ([0] * 5, "PINHOLE"),
        ([-0.2, 0.05, 0.003, -0.001, 0], "OPENCV"),
        ([-0.2, 0.05, 0.003, -0.001, 0.1], "FULL_OPENCV"),
        (RATIONAL, "FULL_OPENCV"),
    ],
)
def test_colmaps_camera_projects_as_opencv_does_at_another_size(tmp_path, distortion, name):
    rng, lens = (
        np.random.default_rng(0),
        Lens(np.array([90, 110, 47, 52.0]), np.array(distortion, float)),
    )
    world, turns, shifts = (
        rng.uniform([-1, -1, 3], [1, 1, 4], (20, 3)),
        *rng.normal(0, 0.05, (2, 2, 3)),
    )
    pixels = [
        cv2.projectPoints(world, turn, shift, lens.matrix, lens.distortion)[0][:, 0]
        for turn, shift in zip(turns, shifts, strict=True)
    ]
    points = SparsePoints(
        world, np.repeat([1, 4], 20), np.tile(np.arange(20), 2), np.vstack(pixels)
    )
    poses, size = rigid(Rotation.from_rotvec(turns).as_matrix(), shifts), (300, 400)
    frames = ExportedFrames([1, 4], ["a", "b"], poses, size, lens.resized((100, 100), size), False)
    write_model(Outputs(), tmp_path, frames, points, GreyVideo())
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    assert model.cameras[1].model.name == name and model.compute_num_observations() == 40
    for image in model.images.values():
        for seen in image.points2D:
            assert image.project_point(model.points3D[seen.point3D_id].xyz) == pytest.approx(
                seen.xy
            )
    assert {tuple(point.color) for point in model.points3D.values()} == {(100, 100, 100)}


def test_nerfstudio_gets_each_coefficient_under_its_name():
    lens = Lens(np.array([90, 110, 47, 52.0]), np.array([0.1, 0.2, 0.3, 0.4, 0.5]))
    frames = ExportedFrames([0], ["a"], np.eye(4)[None], (100, 100), lens, False)
    meta = json.loads(transforms_json(frames, None))
    assert [meta[key] for key in ("k1", "k2", "p1", "p2", "k3", "cx")] == [
        0.1,
        0.2,
        0.3,
        0.4,
        0.5,
        47.5,
    ]
    assert "ply_file_path" not in meta


def test_a_rational_lens_is_approximated_for_nerfstudio():
    lens = Lens(np.array([500, 500, 320, 240.0]), np.array(RATIONAL))
    fitted, error = polynomial_lens(lens, (480, 640))
    rays, zero = (
        np.random.default_rng(0).uniform([-0.6, -0.45, 1], [0.6, 0.45, 1], (200, 3)),
        np.zeros(3),
    )
    true, found, cut = (
        cv2.projectPoints(rays, zero, zero, lens.matrix, np.array(each))[0]
        for each in (RATIONAL, fitted, RATIONAL[:5])
    )
    assert np.abs(found - true).max() <= error < 0.5 and np.abs(cut - true).max() > 50


def test_of_too_many_frames_the_keyframes_come_first():
    placed = [*range(10), *range(50, 60)]
    assert choose_frames(placed, {0, 30}, most=20) == placed
    assert choose_frames(placed, {3, 30, 57}, most=5) == [0, 3, 7, 53, 57]
    assert choose_frames(placed, set(range(0, 60, 2)), most=5) == [0, 4, 8, 52, 56]


def test_depth_is_in_thousandths_unless_its_unit_is_arbitrary_and_unsuitable():
    metric = [Distances(median / 10, median) for median in (0.002, 0.05, 2, 500, 2000)]
    assert [depth_step(each, True) for each in metric] == [1e-6, 0.001, 0.001, 0.001, 1]
    steps = [
        depth_step(Distances(median / 2, median), False) for median in (0.003, 2, 20, 500, 3000)
    ]
    assert steps == pytest.approx([1e-6, 0.001, 0.001, 0.1, 1])
