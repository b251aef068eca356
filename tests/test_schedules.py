"""Learning rates at chosen steps, worked out by hand."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import schedules
from graphkit.config import OptimizerOptions


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({}, [2, 2, 2, 2]),
        ({"kind": "exponential", "every_fraction": 0.8, "factor": 0.2}, [2, 2, 0.4, 0.08]),
        ({"kind": "polynomial", "power": 2, "end_rate": 1}, [2, 1 + 0.21**2, 1.04, 1]),
        ({"kind": "piecewise", "rates": {80: 1, 79: 3}}, [2, 3, 1, 1]),
        ({"warmup_steps": 100}, [0.02, 1.6, 1.62, 2]),
    ],
)
def test_schedules_at_steps_0_79_80_and_170_of_100(session, schedule, expected):
    options = OptimizerOptions(learning_rate=2, schedule=schedule)
    period = options.schedule.period(100)
    rates = [
        schedules.learning_rate(options, tf.constant(n, tf.int64), period) for n in (0, 79, 80, 170)
    ]
    np.testing.assert_allclose(session.run(rates), expected, rtol=1e-5)
