"""The outlines of COCO's objects, as polygons or run lengths, and drawing them as labels."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as run_lengths
from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError, WrapValidator

from graphkit.stages.deeplab.readers.json_files import Coordinate, Side
from graphkit.stages.deeplab.readers.pairs import IGNORED, UNCOVERED

#: x, y, width and height in pixels.
_Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class _RunLengths(BaseModel):
    """A run-length encoded mask of `size` (height, width). A string of `counts` is compressed."""

    size: tuple[Side, Side]
    counts: str | list[NonNegativeInt]

    def is_empty(self) -> bool:
        """Return whether no pixel is set. The runs alternate between unset and set pixels."""
        if isinstance(self.counts, list):
            return not any(self.counts[1::2])
        return not (self.counts and run_lengths.area(self.model_dump()))


def _as_parts(segmentation: Any) -> Any:
    """Return a `segmentation` as a list of flat polygons and run-length masks.

    Converters also write one polygon without its outer list, and points as pairs. What cannot
    enclose anything is dropped.
    """
    if not segmentation:
        return []
    if isinstance(segmentation, dict):
        return [] if segmentation.get("counts", True) in (None, "", []) else [segmentation]
    if not isinstance(segmentation, list):
        return segmentation
    if all(isinstance(part, int | float) for part in segmentation) or _are_points(segmentation):
        segmentation = [segmentation]
    parts = [[x for point in p for x in point] if _are_points(p) else p for p in segmentation]
    return [part for part in parts if not isinstance(part, list) or len(part) >= 6]


def _are_points(part: Any) -> bool:
    """Return whether `part` is a list of [x, y] pairs."""
    return isinstance(part, list) and all(
        isinstance(point, list) and len(point) == 2 and not isinstance(point[0], list)
        for point in part
    )


def _box_if_valid(box: Any, validate: Any) -> Any:
    """Return None for a malformed box, which is no fault in an object that has an outline."""
    try:
        return validate(box)
    except ValidationError:
        return None


class Annotation(BaseModel):
    """One object. A polygon in `segmentation` is a flat list x1, y1, x2, y2 ... in pixels."""

    image_id: int | str
    category_id: int
    segmentation: Annotated[list[list[Coordinate] | _RunLengths], BeforeValidator(_as_parts)] = []
    bbox: Annotated[_Box | None, WrapValidator(_box_if_valid)] = None

    def lacks_outline(self) -> bool:
        """Return whether the object is in the image, but the file does not give its pixels.

        An empty mask with an empty box is how a wholly hidden object is written.
        """
        if any(isinstance(part, list) or not part.is_empty() for part in self.segmentation):
            return False
        return not (self.segmentation and self.bbox and min(self.bbox[2:]) <= 0)

    def encoded(self, size: tuple[int, int]) -> dict[str, Any]:
        """Return the outline as one compressed mask. Raise ValueError unless it fits `size`."""
        masks = []
        for part in self.segmentation:
            if isinstance(part, list):
                # Such numbers are fractions of the picture's size, as YOLO's labels have.
                if 0 <= min(part) < max(part) <= 1 and any(value % 1 for value in part):
                    raise ValueError
                masks += run_lengths.frPyObjects([part], *size)
            elif part.size != size:
                raise ValueError
            elif isinstance(part.counts, str):
                # Decoding refuses runs that are too long, which merging would not.
                masks.append(run_lengths.encode(run_lengths.decode(part.model_dump())))
            elif sum(part.counts) != size[0] * size[1]:
                raise ValueError
            else:
                masks.append(run_lengths.frPyObjects(part.model_dump(), *size))
        return run_lengths.merge(masks)

    def extent(self) -> tuple[slice, slice]:
        """Return the rows and columns that the box touches, or without one the polygons."""
        polygons = [part for part in self.segmentation if isinstance(part, list)]
        if self.bbox:
            left, top, width, height = self.bbox
            xs, ys = [left, left + width], [top, top + height]
        else:
            xs, ys = ([x for part in polygons for x in part[n::2]] or [0] for n in (0, 1))
        rows, columns = (
            slice(max(int(np.floor(min(values))), 0), max(int(np.ceil(max(values))), 0))
            for values in (ys, xs)
        )
        return rows, columns


def draw_objects(size: tuple[int, int], objects: Iterable[tuple[int, Annotation]]) -> np.ndarray:
    """Rasterise `objects`, each with its stored value, to labels of `size` (H, W), int32.

    COCO does not say which of two objects is in front, so the smaller one is put there. Where an
    outline covers no pixel, its box is `IGNORED`. Other pixels are `UNCOVERED`. Raise ValueError if
    a mask does not fit `size`.
    """
    labels, masks = np.full(size, UNCOVERED, np.int32), []
    for value, annotation in objects:
        mask = annotation.encoded(size)
        if area := int(run_lengths.area(mask)):
            masks.append((area, value, mask))
        else:
            labels[annotation.extent()] = IGNORED
    for _, value, mask in sorted(masks, key=lambda entry: -entry[0]):
        labels[run_lengths.decode(mask) > 0] = value
    return labels
