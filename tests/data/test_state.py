"""The store of carried state."""

import numpy as np

import graphkit
from graphkit.data.state import StateStore


def test_the_state_store_rewinds_to_any_step_within_its_history(tmp_path):
    fields, keys = {"v": graphkit.Field(())}, np.array([7, 8, -1])
    with StateStore(fields, tmp_path / "state") as store:
        for step in range(1, 6):
            store.write(step, keys, {"v": np.float32([step, np.nan if step > 1 else 99, 5])})
        store.commit(history_from=3)
        store.write(6, keys, {"v": np.float32([6, 6, 6])})  # never committed
    with StateStore(fields, tmp_path / "state") as store:
        assert not store.rewind(6)
        assert [part.tolist() for part in store.read(keys)] == [[True, True, False], [5, 99, 0]]
        store.rewind(3)
        assert store.read(keys)[1].tolist() == [3, 99, 0]
        store.rewind(2)
        assert store.read(keys)[0].tolist() == [False, True, False]
