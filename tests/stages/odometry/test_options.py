import pytest

from graphkit.errors import InputError
from graphkit.stages.odometry.splits import training_layout
from support.odometry import odometry_config

KITTI_TRAINING_FRAMES = (4541, 1101, 4661, 271, 2761, 1101, 1101)


@pytest.mark.parametrize(
    ("preset", "shape", "layers", "epochs"),
    [("kitti-lidar", (64, 1152, 2), 1, 200), ("kitti-camera", (384, 1280, 3), 2, 100)],
)
def test_the_published_presets_validate_once_an_epoch(preset, shape, layers, epochs):
    config = odometry_config(preset=preset)
    assert (config.model.frame_shape, config.model.lstm_layers) == (shape, layers)
    assert config.train.epochs == epochs
    epoch = sum(map(training_layout(config).batches, KITTI_TRAINING_FRAMES))
    assert (config.validation.every, config.checkpoints.every) == (epoch, 5 * epoch)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.stride=5"], "must not exceed window"),
        (["model.initializer_steps=5"], "must not exceed data.window"),
        (["loss.mix={3: 0.5}"], "needs an entry for epoch 0"),
        (["learning.mode=initializer", "init.source=run"], "model.initializer=true"),
        (["learning.mode=noise", "model.filter=false", "init.source=run"], "IMU files"),
        (["learning.mode=noise"], "--init-from"),
    ],
)
def test_settings_that_contradict_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        odometry_config(*settings)
