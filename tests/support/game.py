"""A plug-in whose two optimisers take turns, small enough to recompute in NumPy."""

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit

GAME = f"{__file__}:Game"
VALUES = np.random.default_rng(11).normal(2, 1, 48).astype(np.float32)


class GameConfig(graphkit.Config):
    defaults = {
        "train": {"steps": 3, "batch_size": 4},
        "optimizer": {"name": "momentum", "learning_rate": 0.1, "momentum": 0.5},
        "summaries": {"log_every": 1},
    }
    poisoned: int | None = None  # an example that is NaN
    unreadable: int | None = None


class Values(graphkit.Dataset):
    def __init__(self, config):
        self.config = config

    def __len__(self):
        return len(VALUES)

    def order(self, epoch, rng):
        return range(len(VALUES))

    def example(self, index, rng):
        if index == self.config.unreadable:
            raise graphkit.InputError(f"Example {index} cannot be read.")
        return {"x": np.nan if index == self.config.poisoned else VALUES[index]}


class Game(graphkit.Stage):
    """The player `g` tries to match the data's mean, and the critic `d` measures the gap."""

    config_class = GameConfig

    def fields(self):
        return {"x": graphkit.Field(())}

    def training_data(self):
        return graphkit.Splits(Values(self.config))

    def groups(self):
        return [graphkit.Group("critic", ["d"]), graphkit.Group("player", ["g"], 3.0)]

    def turns(self):
        return [graphkit.Turn("critic", ["critic"], repeats=2), graphkit.Turn("player", ["player"])]

    def tower(self, batch, context):
        d, g = tf.get_variable("d", initializer=0.5), tf.get_variable("g", initializer=-1.0)
        if context.turn == "player":  # which needs no data
            return graphkit.TowerOutput({"chase": -d * g})
        gap = tf.reduce_mean(batch["x"]) - g
        turns = graphkit.statistic("turns", (), 0.0)
        context.update(turns, turns + 1)
        return graphkit.TowerOutput({"judge": 0.5 * d * d - d * gap}, {"gap": gap})


def played(rounds, order=("critic", "critic", "player"), skipped=()):
    """(d, g) after `rounds`. `skipped` lists the critic's batches that change nothing."""
    d, g, speed_d, speed_g, batch = 0.5, -1.0, 0.0, 0.0, 0
    for turn in order * rounds:
        if turn == "player":
            speed_g = 0.5 * speed_g - d
            g -= 0.3 * speed_g
            continue
        if batch not in skipped:
            speed_d = 0.5 * speed_d + d - (VALUES[4 * batch : 4 * batch + 4].mean() - g)
            d -= 0.1 * speed_d
        batch += 1
    return d, g
