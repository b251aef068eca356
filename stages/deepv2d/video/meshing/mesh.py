"""A mesh of coloured triangles, and ways to make it smaller."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


class Mesh(NamedTuple):
    """V vertices and T triangles, whose corners run anticlockwise when seen from the front."""

    vertices: np.ndarray  # [V, 3]
    colours: np.ndarray  # [V, 3] uint8 RGB
    faces: np.ndarray  # [T, 3], indices into `vertices`

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 3)), np.zeros((0, 3), np.uint8), np.zeros((0, 3), int))

    def without_islands(self, fewest: int) -> "Mesh":
        """Return the connected parts that have at least `fewest` triangles."""
        edges = self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()
        graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), (len(self.vertices),) * 2)
        part = connected_components(graph, directed=False)[1][self.faces[:, 0]]
        return self._with_faces(self.faces[np.bincount(part)[part] >= fewest])

    def simplified(self, most: int) -> "Mesh":
        """Return a mesh of at most `most` vertices, by merging those in each cell of a grid."""
        mesh, side = self, 0.0
        while len(mesh.vertices) > most:
            if not side:
                edges = self.vertices[self.faces[:, 0]] - self.vertices[self.faces[:, 1]]
                side = float(np.linalg.norm(edges, axis=1).mean())
            side *= max(np.sqrt(len(mesh.vertices) / most), 1.1)
            cells = np.floor((self.vertices - self.vertices.min(0)) / side).astype(np.int64)
            numbers = np.ravel_multi_index(cells.T, cells.max(0) + 1)
            mesh = self._merged(np.unique(numbers, return_inverse=True)[1])
        return mesh

    def _merged(self, group: np.ndarray) -> "Mesh":
        """Replace the vertices that have the same number in `group` [V] by their mean."""
        colours = np.rint(group_means(group, self.colours)).astype(np.uint8)
        faces = group[self.faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
        first = np.unique(np.sort(faces), axis=0, return_index=True)[1]
        return Mesh(group_means(group, self.vertices), colours, faces)._with_faces(faces[first])

    def _with_faces(self, faces: np.ndarray) -> "Mesh":
        """Return the mesh of `faces` [T, 3], without the vertices that they do not use."""
        used, renumbered = np.unique(faces, return_inverse=True)
        return Mesh(self.vertices[used], self.colours[used], renumbered.reshape(-1, 3))


def group_means(group: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the mean [G, C] of the `rows` [N, C] in each `group` [N]. Each of 0..G-1 occurs."""
    sums = np.column_stack([np.bincount(group, column) for column in rows.T])
    return sums / np.bincount(group)[:, None]
