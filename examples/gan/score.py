"""How like discs a GAN's samples are: `python score.py prediction/outputs.npz`."""

import sys

import numpy as np

SIDE = 16


def disc_error(pictures: np.ndarray) -> float:
    """Return the mean share of a picture's brightness that a disc does not account for.

    `pictures` is [N, 16, 16, 1], from 0 to 1. Each is compared with the disc of the same centre of
    mass and area. The result is 0 for perfect discs, and 1 if nothing overlaps.
    """
    pictures = pictures[..., 0]
    area = pictures.sum((1, 2), keepdims=True) + 1e-9
    rows, columns = np.mgrid[:SIDE, :SIDE]
    row, column = ((pictures * axis).sum((1, 2), keepdims=True) / area for axis in (rows, columns))
    discs = np.clip(np.sqrt(area / np.pi) + 0.5 - np.hypot(rows - row, columns - column), 0, 1)
    return float((np.abs(pictures - discs).sum((1, 2), keepdims=True) / (2 * area)).mean())


def spread(pictures: np.ndarray) -> float:
    """Return the standard deviation of the pictures' centres of mass, in pixels along one axis."""
    weights = pictures[..., 0] / pictures.sum((1, 2))[..., None]
    return float(np.mean([(weights * axis).sum((1, 2)).std() for axis in np.mgrid[:SIDE, :SIDE]]))


if __name__ == "__main__":
    samples = np.load(sys.argv[1])["samples"]
    print(f"disc error {disc_error(samples):.3f}, spread of the centres {spread(samples):.2f}")
