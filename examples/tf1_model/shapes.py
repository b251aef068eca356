"""Synthetic data for the example: a disc, a square or a cross somewhere in a noisy image."""

import numpy as np

import graphkit


class Shapes(graphkit.Dataset):
    description = "synthetic shapes"

    def __len__(self):
        return 2000

    def example(self, index, rng):
        own = np.random.default_rng(index)  # `rng` would give another image in every epoch
        label, radius = own.integers(3), own.uniform(4, 7)
        dy, dx = np.abs(np.mgrid[:24, :24] - own.uniform(8, 16, (2, 1, 1)))
        inside = [
            np.hypot(dy, dx) < radius,
            np.maximum(dy, dx) < radius,
            (np.maximum(dy, dx) < radius) & (np.minimum(dy, dx) < 1.5),
        ][label]
        image = own.uniform(0, 80, (24, 24, 3)) + inside[..., None] * own.uniform(80, 175, 3)
        return {"image": image.astype(np.uint8), "label": label}
