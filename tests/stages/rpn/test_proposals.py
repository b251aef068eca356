from itertools import product

import numpy as np
import pytest

from graphkit.errors import InputError
from graphkit.stages.rpn.evaluation import evaluate
from graphkit.stages.rpn.metrics import ScanScores, average_precision, region_metrics
from graphkit.stages.rpn.proposals import BATCH_POINTS, Proposals, Proposer
from graphkit.stages.rpn.sampling import Regions
from graphkit.stages.rpn.scans import Cloud
from support.rpn import CAMERA, GROUND, GivenScans, flat_ground, labels_of, rpn_config, street


def cloud_of(points):
    return Cloud(np.asarray(points, np.float32), rpn_config().data, None)


def proposals_of(*rows):
    """(x, y, score) rows, at the height of a car's centre."""
    centres = np.reshape([(x, y, GROUND + 0.75) for x, y, _ in rows], (-1, 3))
    return Proposals(centres, np.array([score for _, _, score in rows]))


def constant(score, offset):
    return lambda regions: (np.full(len(regions), score), np.tile(offset, (len(regions), 1)))


def highest_point(regions):
    """A perfect network for scans in which only the objects' centres are off the ground."""
    top = regions[np.arange(len(regions)), regions[..., 2].argmax(axis=1)]
    found = (np.ptp(regions[..., 2], axis=1) > 0.3) & (np.abs(top[:, :2]).max(axis=1) < 1.7)
    return found.astype(float), top * found[:, None]


@pytest.mark.parametrize(("name", "side", "radius"), [("Car", 1.5, 3), ("Cyclist", 0.7, 1.6)])
def test_seeds_are_the_squares_near_something_that_stands(name, side, radius):
    posts = np.array([(20.2, 1.1, GROUND + 0.4), (4.1, -11, GROUND + 2), (30, 5, GROUND + 0.2)])
    config = rpn_config(f"model.object_class={name}")
    seeds = Proposer(None, config).seeds("a", cloud_of([*flat_ground(), *posts]))
    squares = product(np.arange(side / 2, 70, side), np.arange(side / 2 - 40, 40, side))
    wanted = [s for s in squares if np.hypot(*(posts[:2, :2] - s).T).min() <= radius]
    np.testing.assert_allclose(seeds[:, :2], wanted, atol=1e-9)
    np.testing.assert_allclose(seeds[:, 2], GROUND + config.object_class.half_height, atol=1e-6)


@pytest.mark.parametrize("points", [np.empty((0, 3)), flat_ground()])
def test_a_scan_without_seeds_gives_no_proposals(points):
    proposer, cloud = Proposer(None, rpn_config()), cloud_of(points)
    found = proposer.suppress(proposer.refine("a", cloud, proposer.seeds("a", cloud)), CAMERA)
    assert found.centres.shape == (0, 3)


def test_each_pass_moves_the_centres_and_drops_the_empty_and_the_weak():
    cloud, seeds = cloud_of(flat_ground()), np.array([(10, 0, -1), (60, 0, -1), (41.5, 0, -1.0)])
    proposer = Proposer(constant(0.06, (1, 0.5, 0)), rpn_config())
    np.testing.assert_allclose(proposer.refine("a", cloud, seeds).centres, [(13, 1.5, -1)])
    assert proposer.refine("a", cloud, seeds, passes=1).centres[:, 0].tolist() == [11, 42.5]
    assert not len(Proposer(constant(0.04, (0, 0, 0)), rpn_config()).refine("a", cloud, seeds))


def test_batches_are_bounded_and_sampling_follows_the_seed_and_the_scan():
    cloud, seeds = cloud_of(street([(20, 0)])), np.tile([20.0, 0, -1], (130, 1))

    def scores(name, seed):
        def network(regions):
            assert regions[..., 0].size <= BATCH_POINTS
            return 5 + regions.mean(axis=(1, 2)), np.zeros((len(regions), 3))

        return Proposer(network, rpn_config(f"seed={seed}")).refine(name, cloud, seeds, 1).scores

    first = scores("000007", 0).tolist()
    assert len(first) == 130
    assert scores("7", 0).tolist() == first
    assert first not in (scores("8", 0).tolist(), scores("7", 1).tolist())


def test_suppression_goes_by_score_then_seed_order():
    rows = [(20, 0, 0.5), (21, 0, 0.9), (22.5, 0, 0.4), (30, 0, 0.7), (30, 1, 0.7), (5, 9, 1.0)]
    found = proposals_of(*rows)

    def kept(*settings):
        return Proposer(None, rpn_config(*settings)).suppress(found, CAMERA).centres[:, :2].tolist()

    assert kept() == [[21, 0], [30, 0], [22.5, 0]]
    assert kept("data.camera_view=false", "proposals.most=2") == [[5, 9], [21, 0]]


def test_the_users_centres_replace_the_grid(tmp_path):
    (tmp_path / "7.txt").write_text("# x y z\n10 1 -1\n20, 2, -1, 0.9\n")
    (tmp_path / "8.txt").write_text("10 1\n")
    proposer, cloud = (
        Proposer(None, rpn_config(f"proposals.seeds={tmp_path}")),
        cloud_of(street([])),
    )
    assert proposer.seeds("000007", cloud).tolist() == [[10, 1, -1], [20, 2, -1]]
    with pytest.raises(InputError, match=r"8\.txt, line 1: expected x, y, z"):
        proposer.seeds("8", cloud)
    with pytest.raises(InputError, match=r"9\.txt does not exist"):
        proposer.seeds("9", cloud)


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_agrees_with_trying_every_threshold(seed):
    rng = np.random.default_rng(seed)
    scores, correct = rng.integers(8, size=40) / 8, rng.random(40) < 0.4
    wanted = sum(correct[scores >= score].mean() for score in scores[correct]) / 30
    assert average_precision(scores, correct, 30) == pytest.approx(wanted)


def test_nothing_to_find_is_undefined_and_nothing_found_is_zero():
    config = rpn_config()
    scores = ScanScores(config.object_class, config.data.crop)
    scores.add(proposals_of(), labels_of(("Van", 20, 0)))
    assert set(scores.metrics().values()) == {None}
    scores.add(proposals_of(), labels_of(("Car", 20, 0)))
    assert (scores.metrics()["proposal_ap"], scores.metrics()["recall_at_50"]) == (0, 0)


def test_region_metrics_by_hand():
    errors = np.array([(3, 4, 12), (9, 9, 9), (0, 0, 1), (0, 1, 0)])
    assert region_metrics(np.array([4, 3, 2, 1]), np.array([1, 0, 1, 1], bool), errors) == {
        "objectness_ap": pytest.approx((1 + 2 / 3 + 3 / 4) / 3),
        "centre_error": 5,
        "centre_error_median": 1,
        "horizontal_error": 2,
        "horizontal_error_median": 1,
    }


def test_scan_metrics_by_hand():
    config = rpn_config()
    scores = ScanScores(config.object_class, config.data.crop)
    objects = [("Car", 10, 0), ("Car", 10, 1.5), ("Car", 30, 0), ("Van", 40, 0), ("Car", 70.5, 0)]
    labels = labels_of(*objects, hard=[2], dont_care=[250, 100, 300, 260])
    ignored = [(30, 0, 0.99), (40, 0, 0.98), (70, 0, 0.97), (10, 5, 0.96)]
    # The first claims the nearer car, the second repeats it in vain and the third is just in range.
    scores.add(proposals_of(*ignored, (10, 0.9, 0.9), (10, 1.6, 0.8), (11, 0, 0.7)), labels)
    late = [(50, y, 0.6) for y in range(10)] + [(20, 0.2, 0.5)]
    scores.add(proposals_of(*late), labels_of(("Car", 20, 0), ("Car", 60, 0)))
    assert scores.metrics() == pytest.approx(
        {
            "recall_at_10": 2 / 4,
            "recall_at_50": 3 / 4,
            "recall_at_100": 3 / 4,
            "proposal_ap": (1 + 2 / 3 + 3 / 14) / 4,
            "proposal_error": (0.6 + 1 + 0.2) / 3,
        }
    )


def test_a_perfect_network_scores_perfectly_beside_the_baseline():
    config = rpn_config()
    labels = labels_of(("Car", 12, 3), ("Car", 25, -4))
    points = np.concatenate([flat_ground(), labels.centres]).astype(np.float32)
    data = Regions(GivenScans(config, [(points, labels)] * 9), config, training=False)
    result = evaluate(highest_point, data, config, 512)
    perfect = [result.metrics[name] for name in ("objectness_ap", "recall_at_10", "proposal_ap")]
    assert perfect == [1, 1, 1]
    assert result.metrics["centre_error"] < 0.05
    no_offset = np.random.default_rng(0).uniform(-1, 1, (10_000, 3)) * (1.5, 1.5, 0.5)
    mean = np.linalg.norm(no_offset, axis=1).mean()
    assert result.baseline["centre_error"] == pytest.approx(mean, abs=0.07)
    assert result.baseline["objectness_ap"] == 0.5
    assert result.baseline["proposal_ap"] < 0.2
    assert "4 whole scans with 8 Car labels" in result.protocol
