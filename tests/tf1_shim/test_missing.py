"""An import of what is gone succeeds, and every use of it fails."""

import operator

import pytest

from graphkit.tf1_shim.missing import Missing, MissingError


@pytest.mark.parametrize(
    "use",
    [
        *(operator.call, bool, str, list, float, hash),
        lambda gone: gone == "train",
        lambda gone: "train" in (gone,),
        lambda gone: isinstance(1, gone),
        lambda gone: f"{gone}",
    ],
)
def test_a_missing_name_cannot_pass_for_a_value(use):
    with pytest.raises(MissingError, match=r"tf\.contrib\.gan\.MODE is gone"):
        use(Missing("tf.contrib.gan.MODE"))


def test_a_class_may_derive_from_a_missing_one_until_it_is_used():
    class Own(Missing("tf.contrib.grid_rnn.Cell")):
        pass

    with pytest.raises(MissingError, match=r"grid_rnn\.Cell"):
        Own(3)
