"""One labelled set, written as each tool or data set would.

A set is `{split: {name: (image, labels)}}`, with labels of -1 for ignored pixels.
"""

import base64
import io
import json
from itertools import groupby

import numpy as np
from PIL import Image

COLOURS = np.random.default_rng(4).permutation(256 * 3).reshape(256, 3).astype(np.uint8)


def save(path, content):
    """Write an array as an image, a string as text, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, compress_level=1)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def folders(image, mask, table=None, stored=np.uint8, val="val", lists=False):
    """Return a `write(root, data, names)` that saves a set as image and mask files.

    `image` and `mask` are paths with {split} and {name}. `table(names)` gives the class files' text
    by path, and `stored(labels)` a mask's pixels. `val` names the validation split, and `lists`
    adds train.txt and val.txt.
    """

    def write(root, data, names):
        for split, examples in data.items():
            for name, (picture, labels) in examples.items():
                fields = {"split": val if split == "val" else split, "name": name}
                save(root / image.format(**fields), picture)
                save(root / mask.format(**fields), stored(labels % 256))
            if lists:
                save(root / f"{split}.txt", "\n".join(examples))
        for file, text in (table or plain)(names).items():
            save(root / file, text)

    return write


def plain(names):
    return {"classes.txt": "\n".join(names)}


def coloured(file, line, heading=""):
    """Return a `table` for `folders` whose `line` is formatted with a name, red, green and blue."""

    def table(names):
        rows = [*zip(names, COLOURS, strict=False), ("Void", COLOURS[255])]
        return {file: heading + "".join(line.format(name, *rgb) + "\n" for name, rgb in rows)}

    return table


def runs(mask):
    """Return COCO's run lengths of a boolean mask: down the columns, starting with zeros."""
    counts = [len(list(run)) for _, run in groupby(mask.T.ravel().tolist())]
    return [0, *counts] if mask[0, 0] else counts


def coco(annotations, images):
    """Return a writer of COCO's layout. The JSON's path and the images' folder may hold {split}."""

    def write(root, data, names):
        for split, examples in data.items():
            content = {"images": [], "annotations": []}
            content["categories"] = [
                {"id": 10 + 3 * n, "name": name} for n, name in enumerate(names)
            ][::-1]
            for number, (name, (picture, labels)) in enumerate(examples.items()):
                save(root / images.format(split=split) / f"{name}.png", picture)
                height, width = labels.shape
                content["images"].append(
                    {"id": number, "file_name": f"{name}.png", "height": height, "width": width}
                )
                for label in np.unique(labels[labels >= 0]).tolist():
                    mask = {"size": labels.shape, "counts": runs(labels == label)}
                    content["annotations"].append(
                        {"image_id": number, "category_id": 10 + 3 * label, "segmentation": mask}
                    )
            save(root / annotations.format(split=split), content)

    return write


def labelme_file(name, size, shapes):
    """Return the content of labelme's JSON for the image `name` of `size` (height, width)."""
    return {
        "version": "5.5.0",
        "shapes": shapes,
        "imagePath": name,
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
    }


def labelme(root, data, names):
    """Write a set as labelme's JSON files, with one mask shape for each class of an image."""

    def shape(label, mask):
        buffer = io.BytesIO()
        Image.fromarray(mask.astype(np.uint8)).save(buffer, "PNG")
        corners = [[0, 0], [mask.shape[1] - 1, mask.shape[0] - 1]]
        return {
            "label": names[label],
            "points": corners,
            "shape_type": "mask",
            "mask": base64.b64encode(buffer.getvalue()).decode(),
        }

    save(root / "labels.txt", "\n".join(["__ignore__", *names]))
    for split, examples in data.items():
        for name, (picture, labels) in examples.items():
            save(root / split / f"{name}.png", picture)
            shapes = [shape(label, labels == label) for label in np.unique(labels[labels >= 0])]
            save(root / split / f"{name}.json", labelme_file(f"{name}.png", labels.shape, shapes))


_CITY = "{kind}/{{split}}/ulm/{{name}}_{ending}.png"
_CITY_IMAGE = _CITY.format(kind="leftImg8bit", ending="leftImg8bit")
#: Cityscapes' ids of its first eleven classes, and 3 for what is ignored.
_CITY_IDS = np.uint8([7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, *[3] * 245])

WRITERS = {
    "labelme's VOC": folders(
        "{split}/JPEGImages/{name}.png",
        "{split}/SegmentationClass/{name}.png",
        lambda names: {"class_names.txt": "\n".join(names)},
    ),
    "images and masks": folders(
        "{split}/Images/{name}.png", "{split}/Masks/{name}.png", val="valid"
    ),
    "img_dir and ann_dir": folders("img_dir/{split}/{name}.png", "ann_dir/{split}/{name}.png"),
    "a suffix": folders(
        "images/{split}/{name}.png", "annotations/{split}/{name}_mask.png", val="validation"
    ),
    "a suffix in one folder": folders(
        "{split}/{name}.png",
        "{split}/{name}_mask.png",
        lambda names: {
            "train/_classes.csv": "Pixel Value, Class\n"
            + "".join(f"{n}, {name}\n" for n, name in enumerate(names))
        },
    ),
    "grey saved as RGB": folders(
        "{split}/images/{name}.png",
        "{split}/labels/{name}.png",
        stored=lambda x: np.uint8([x] * 3).transpose(1, 2, 0),
    ),
    "spread values": folders(
        "{split}/img/{name}.png",
        "{split}/gt/{name}.png",
        lambda names: {
            "classes.txt": "".join(f"{20 * n} {name}\n" for n, name in enumerate(names))
        },
        lambda x: np.where(x == 255, x, 20 * x).astype(np.uint8),
    ),
    "colours, as a CSV": folders(
        "{split}/{name}.png",
        "{split}_labels/{name}_L.png",
        coloured("class_dict.csv", "{},{},{},{}", "name,r,g,b\n"),
        COLOURS.__getitem__,
    ),
    "colours, as CVAT writes them": folders(
        "{split}/images/{name}.png",
        "{split}/masks/{name}.png",
        coloured("labelmap.txt", "{}:{},{},{}::", "# label:color_rgb\n"),
        COLOURS.__getitem__,
    ),
    "colours before names": folders(
        "{split}/images/{name}.png",
        "{split}/masks/{name}.png",
        coloured("label_colors.txt", "{1} {2} {3}\t{0}"),
        COLOURS.__getitem__,
    ),
    "lists of names": folders(
        "images/{name}.png",
        "masks/{name}.png",
        lists=True,
    ),
    "COCO": coco("annotations/instances_{split}2017.json", "{split}2017"),
    "COCO in each split": coco("{split}/_annotations.coco.json", "{split}"),
    "labelme": labelme,
    "Cityscapes": folders(
        _CITY_IMAGE,
        _CITY.format(kind="gtFine", ending="gtFine_labelIds"),
        lambda names: {},
        _CITY_IDS.__getitem__,
    ),
    "Cityscapes, converted": folders(
        _CITY_IMAGE, _CITY.format(kind="gtFine", ending="gtFine_labelTrainIds")
    ),
}
