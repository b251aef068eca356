import pytest

from graphkit.errors import InputError
from support.rpn import rpn_config


def test_a_class_brings_its_own_sizes_and_a_setting_replaces_one():
    config = rpn_config("model.object_class=pedestrian", "model.radius=2")
    kind = config.object_class
    assert (kind.name, kind.radius, kind.suppression_distance) == ("Pedestrian", 2, 0.4)
    assert config.reaches == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["devices.towers=2", "train.batch_size=2"], "two regions on each tower"),
        (["optimizer.schedule.epochs=0.001"], "less than one step of 512"),
        (["optimizer.name=lion"], "optimizer.name"),
        (["model.object_class=Tram"], "Cyclist"),
        (["model.slab=[1, -1]"], "low below high"),
        (["data.crop.z=[0, 0]"], "low below high"),
        (["model.quantisation=1e-9"], "0 to turn it off"),
        (["model.point_widths=[]"], "model.point_widths"),
        (["proposals.passes=0"], "proposals.passes"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        rpn_config(*settings)
