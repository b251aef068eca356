"""Synthetic pictures for the GAN: one bright disc, of any size and anywhere, on black."""

import numpy as np

import graphkit

SIDE = 16


class Discs(graphkit.Dataset):
    description = "synthetic discs"

    def __len__(self) -> int:
        return 5000

    def example(self, index: int, rng: np.random.Generator) -> graphkit.Example:
        own = np.random.default_rng(index)  # so that the held-out discs are others
        radius = own.uniform(2, 4)
        row, column = own.uniform(radius, SIDE - 1 - radius, 2)
        rows, columns = np.mgrid[:SIDE, :SIDE]
        disc = np.clip(radius + 0.5 - np.hypot(rows - row, columns - column), 0, 1)
        return {"image": disc[..., None].astype(np.float32)}
