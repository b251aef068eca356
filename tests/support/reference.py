"""The weights behind the recorded references: a function of each variable's name and shape."""

import csv
import zlib

import numpy as np


def seeded_weight(name, shape, center, spread, seed=0):
    generator = np.random.RandomState((zlib.crc32(name.encode()) + int(seed)) % 2**32)
    return np.asarray(center + spread * generator.uniform(-1, 1, shape), np.float32)


def read_tsv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def shape_of(row):
    return tuple(int(n) for n in row["shape"].split(",") if n)


def seeded_weights(variables_tsv, seed):
    """Name to array, for every row of a `variables.tsv`."""
    return {
        row["name"]: seeded_weight(
            row["name"], shape_of(row), float(row["center"]), float(row["spread"]), seed
        )
        for row in read_tsv(variables_tsv)
    }
