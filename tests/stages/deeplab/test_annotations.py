"""What is labelled never becomes background: in COCO's files, in labelme's, and in masks."""

import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image
from pydantic import RootModel

from graphkit import InputError
from graphkit.stages.deeplab.readers import json_files
from support.deeplab import make_stage
from support.labelled import labelme_file, runs, save
from support.notices import warned

SIZE = (10, 12)
SQUARE = [2, 1, 8, 1, 8, 7, 2, 7]
BLACK = np.zeros((*SIZE, 3), np.uint8)


def square(value=1):
    """The labels of `SQUARE` on a background."""
    labels = np.zeros(SIZE, int)
    labels[1:7, 2:8] = value
    return labels


def labels_in(path, *settings):
    """The labels of every example, by its image's path within the data's folder."""
    stage = make_stage("deeplab", "data.uncovered=background", *settings, data=[path])
    scenes = stage._collection.train
    return {scene.name.removeprefix(f"{path}/"): scene.load()[1] for scene in scenes}


def write_coco(folder, objects, images=((1, "a.png"), (2, "b.png")), categories=((1, "cat"),)):
    """Each of `objects` changes a cat on image 1. An image is an id and a name."""
    for _, name in images:
        save(folder / name, BLACK)
    cat = {"id": 1, "image_id": 1, "category_id": 1, "segmentation": [SQUARE]}
    content = {
        "annotations": [cat | change for change in objects],
        "images": [{"id": n, "file_name": f, "height": 10, "width": 12} for n, f in images],
        "categories": [{"id": n, "name": name} for n, name in categories],
    }
    save(folder / "labels.json", content)
    return content


@pytest.mark.parametrize(
    "segmentation",
    [
        *(None, [], [[]], [[], []], {}, "", [[2, 1, 6, 6]], [2, 1, 6, 6], [[[2, 1], [8, 7]]]),
        *({"size": SIZE, "counts": counts} for counts in ([], "", [120], [0, 0, 120], "h3")),
    ],
    ids=str,
)
def test_an_image_with_an_object_that_has_no_outline_is_skipped_and_named(tmp_path, segmentation):
    write_coco(tmp_path, [{}, {"image_id": 2, "segmentation": segmentation, "bbox": [2, 1, 6, 6]}])
    found, (said,) = warned(labels_in, tmp_path)
    np.testing.assert_equal(found, {"a.png": square()})
    assert "Skipped 1 of 2 images" in said and "b.png" in said


@pytest.mark.parametrize(
    "change",
    [
        {"segmentation": SQUARE},
        {"segmentation": [[], SQUARE]},
        {"segmentation": np.reshape(SQUARE, (4, 2)).tolist()},
        {"segmentation": np.reshape(SQUARE, (1, 4, 2)).tolist()},
        {"segmentation": [{"size": SIZE, "counts": runs(square() > 0)}]},
        {"segmentation": {"size": SIZE, "counts": runs(square() > 0)}, "iscrowd": 1},
        {"image_id": "1"},
        {"image_id": "001", "category_id": "1"},
        {"bbox": [float("nan")] * 4, "area": float("nan")},
    ],
    ids=str,
)
def test_other_spellings_of_an_object_are_read(tmp_path, change):
    write_coco(tmp_path, [change, {"image_id": 2}])
    np.testing.assert_equal(
        warned(labels_in, tmp_path), ({"a.png": square(), "b.png": square()}, [])
    )


@pytest.mark.parametrize("outline", [[2, 1, 8, 1, 5, 1], [3.1, 3.1, 3.4, 3.1, 3.4, 3.4], [50] * 8])
def test_the_box_of_an_outline_without_pixels_is_ignored(tmp_path, outline):
    write_coco(tmp_path, [{}, {"image_id": 2, "segmentation": [outline], "bbox": [2, 1, 6, 6]}])
    np.testing.assert_equal(labels_in(tmp_path), {"a.png": square(), "b.png": square(-1)})


def test_an_outline_in_fractions_of_the_size_is_refused(tmp_path):
    write_coco(tmp_path, [{"segmentation": [[value / 12 for value in SQUARE]]}])
    with pytest.raises(InputError, match="outlines in pixels"):
        labels_in(tmp_path)


def test_a_category_named_background_is_the_background(tmp_path):
    write_coco(tmp_path, [{}], categories=((0, "_background_"), (1, "cat")))
    np.testing.assert_array_equal(labels_in(tmp_path)["a.png"], square())
    names = make_stage("deeplab", data=[tmp_path]).settings_from_data()["model.class_names"]
    assert names == ("_background_", "cat")


@pytest.mark.parametrize(
    ("folder", "other", "held"), [("valves", "val", 1), ("train_set", "test", 0)]
)
def test_a_files_name_says_its_split_before_its_folders(tmp_path, folder, other, held):
    for name in ("train", other):
        write_coco(tmp_path / folder, [{}], images=((1, f"{name}.png"),))
        (tmp_path / folder / "labels.json").rename(tmp_path / folder / f"{name}.json")
    found = make_stage("deeplab", data=[tmp_path / folder])._collection
    assert [scene.pair.image.stem for scene in found.train] == ["train"] and len(found.val) == held


def test_a_hidden_object_and_an_image_without_objects_are_background(tmp_path):
    hidden = {"segmentation": {"size": SIZE, "counts": [120]}, "bbox": [0, 0, 0, 0]}
    write_coco(tmp_path, [{"category_id": 0}, hidden | {"category_id": 0}], categories=[(0, "cat")])
    np.testing.assert_equal(labels_in(tmp_path), {"a.png": square(), "b.png": square(0)})


def test_a_file_under_two_ids_is_one_example_with_the_objects_of_both(tmp_path):
    corner = {"image_id": 2, "segmentation": [[9, 0, 12, 0, 12, 2, 9, 2]]}
    write_coco(tmp_path, [{}, corner], images=[(1, "a.png"), (2, "./a.png"), (1, "a.png")])
    expected = square()
    expected[:2, 9:] = 1
    np.testing.assert_equal(labels_in(tmp_path), {"a.png": expected})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"images": [(1, "a.png"), (1, "b.png")]}, "gives the id 1 to a.png, b.png"),
        ({"images": [("1", "a.png"), ("01", "b.png")]}, "gives the id 1 to a.png, b.png"),
        ({"categories": [(1, "cat"), (1, "dog")]}, "category id 1 to both 'cat' and 'dog'"),
        ({"images": [(0, "a.png"), (1, "b.png")]}, "image id 2, which .* none for a.png"),
    ],
)
def test_ids_that_leave_an_object_in_doubt_are_refused(tmp_path, arguments, said):
    write_coco(tmp_path, [{}, {"image_id": 2}], **arguments)
    with pytest.raises(InputError, match=said):
        labels_in(tmp_path)


def test_annotations_left_from_a_larger_set_are_counted(tmp_path):
    write_coco(tmp_path, [{}, {"image_id": 7}, {"image_id": 8}, {"image_id": 8}])
    found, (said,) = warned(labels_in, tmp_path)
    np.testing.assert_equal(found, {"a.png": square(), "b.png": square(0)})
    assert "Skipped 3 annotations" in said and "7, 8" in said


def test_one_base_name_in_two_folders_is_two_images(tmp_path):
    content = write_coco(tmp_path, [{}], images=[(1, "x/a.png"), (2, "y/a.png")])
    for image in content["images"]:
        image["file_name"] = f"C:/mine/{image['file_name']}"
    save(tmp_path / "labels.json", content)
    np.testing.assert_equal(labels_in(tmp_path), {"x/a.png": square(), "y/a.png": square(0)})
    (tmp_path / "x/a.png").rename(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"x/a\.png' and '.*y/a\.png', but there is only"):
        labels_in(tmp_path)


def test_a_size_that_differs_from_the_files_names_the_image(tmp_path):
    write_coco(tmp_path, [{}])
    save(tmp_path / "b.png", BLACK[:5, :6])
    with pytest.raises(InputError, match=r"10x12, but its image is 5x6 \(.*b\.png"):
        labels_in(tmp_path)


JSON = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(JSON, max_size=4),
    JSON,
    st.integers(1, 9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([None, 1]),
)
def test_streamed_items_are_those_written(tmp_path_factory, items, other, block, encoding, indent):
    file = tmp_path_factory.getbasetemp() / "streamed.json"
    text = json.dumps({"a": other, "items": items, "z": other}, ensure_ascii=False, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK_BYTES", block)
        file.write_text(text, encoding)
        assert [i.root for i in json_files.read_items(file, {"items": RootModel}, "x")] == items
        file.write_text(text[: len(text) * block // 10], encoding)
        with pytest.raises(InputError, match="not a valid x file"):
            list(json_files.read_items(file, {"items": RootModel}, "x"))


def write_labelme(file, image, kind="rectangle", points=((2, 1), (7, 6))):
    save(file, labelme_file(image, SIZE, [{"label": "cat", "points": points, "shape_type": kind}]))


@pytest.mark.parametrize("kind", ["point", "circle", "line", "linestrip"])
def test_a_labelme_shape_at_one_point_is_a_dot(tmp_path, kind):
    save(tmp_path / "a.png", BLACK)
    write_labelme(tmp_path / "a.json", "a.png", kind, [[2, 2]])
    distance, labels = np.hypot(*np.indices(SIZE) - 2), labels_in(tmp_path)["a.png"]
    assert labels[distance <= 5].all() and not labels[distance > 6].any()


def test_labelmes_files_and_images_are_paired_one_to_one(tmp_path):
    for name in ("a.jpg", "a.png"):
        save(tmp_path / name, BLACK)
    write_labelme(tmp_path / "a.json", "a.jpg")
    found, (said,) = warned(labels_in, tmp_path)
    np.testing.assert_equal(found, {"a.jpg": square()})
    assert "Skipped 1 picture" in said and "a.png" in said
    write_labelme(tmp_path / "a copy.json", "a.jpg")
    with pytest.raises(InputError, match=r"both label .*a\.jpg"):
        labels_in(tmp_path)
    write_labelme(tmp_path / "a.json", "old.jpg")
    with pytest.raises(InputError, match=r"may label a\.jpg or a\.png"):
        labels_in(tmp_path)


def write_masks(folder, masks, suffix="png"):
    for number, mask in enumerate(masks):
        save(folder / f"images/{number}.png", BLACK)
        (folder / "masks").mkdir(exist_ok=True)
        Image.fromarray(mask).save(folder / f"masks/{number}.{suffix}")


@pytest.mark.parametrize("colour", [[0], [255], [0, 0, 0], [255, 255, 255], [1, 1, 1]])
def test_a_mask_may_be_drawn_in_its_alpha_channel(tmp_path, colour):
    alphas = square(255), square(0)
    write_masks(tmp_path, [np.uint8(np.dstack([np.tile(colour, (*SIZE, 1)), a])) for a in alphas])
    np.testing.assert_equal(list(labels_in(tmp_path).values()), [square(), square(0)])


@pytest.mark.parametrize("beside", [0, 255])
def test_a_rare_grey_class_among_white_masks_is_not_background(tmp_path, beside):
    masks = [np.uint8(square(255))] * 30
    masks[1] = np.uint8(np.where(square(), 100, beside))
    write_masks(tmp_path, masks)
    with pytest.raises(InputError, match=r"1\.png holds the label 100"):
        labels_in(tmp_path)


@pytest.mark.parametrize("value", [0.9, np.nan])
def test_a_float_mask_holds_whole_numbers(tmp_path, value):
    write_masks(tmp_path, [np.float32(square())], "tif")
    np.testing.assert_equal(labels_in(tmp_path), {"images/0.png": square()})
    write_masks(tmp_path, [np.float32(np.where(square(), value, 0))], "tif")
    with pytest.raises(InputError, match=f"holds {value}, which is no class number"):
        labels_in(tmp_path)


def test_a_mask_with_a_page_for_each_class_is_refused(tmp_path):
    write_masks(tmp_path, [np.uint8(square())], "tif")
    first, second = (Image.fromarray(np.uint8(square(value))) for value in (0, 1))
    first.save(tmp_path / "masks/0.tif", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="several pages"):
        labels_in(tmp_path)
