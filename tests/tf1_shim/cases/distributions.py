"""`tf.contrib.distributions`."""

import numpy as np
import tensorflow as tf

tfd = tf.contrib.distributions


def noise(*shape):
    return tf.constant(np.random.RandomState(sum(shape)).uniform(0.2, 1, shape), tf.float32)


def evaluated(tensors):
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as session:
        return session.run(tensors)


def described(distribution, methods, value=None):
    """Shapes, the results of `methods`, and the density at `value` or at a seeded sample."""
    if value is None:
        value = distribution.sample(2, seed=5)
    results = {name: getattr(distribution, name)() for name in methods.split()}
    results.update(value=value, log_prob=distribution.log_prob(value))
    shapes = distribution.batch_shape, distribution.event_shape, distribution.sample([4, 1]).shape
    return [shape.as_list() for shape in shapes], evaluated(results)


def case_multivariate_normals():
    factor = noise(2, 2, 2)
    normals = [
        tfd.MultivariateNormalDiag(noise(2, 2), [0.5, -2.0], 0.25),
        tfd.MultivariateNormalDiag([1.0, 2.0], scale_identity_multiplier=[1.0, 3.0]),
        tfd.MultivariateNormalTriL(scale_tril=factor),
        tfd.MultivariateNormalFullCovariance(noise(2, 2), [[2.0, 0.5], [0.5, 1.0]]),
        tfd.MultivariateNormalDiagWithSoftplusScale([0.0, 1.0], [-1.0, 1.0]),
    ]
    divergences = [tfd.kl_divergence(a, b) for a, b in zip(normals, normals[1:])]
    methods = "mean mode stddev variance covariance entropy"
    gradients = tf.gradients(divergences[2] + normals[2].log_prob([[0.3, 0.1]]), factor)
    return [described(each, methods) for each in normals], evaluated([divergences, gradients])


def case_one_hot():
    logits = noise(2, 3) * 3
    first, second = (
        tfd.OneHotCategorical(logits, dtype=tf.float32),
        tfd.OneHotCategorical(probs=[0.2, 0.3, 0.5]),
    )
    return described(first, "mode entropy variance covariance"), evaluated(
        first.kl_divergence(second)
    )


def case_relaxed():
    logits = noise(2, 3) * 3
    relaxed = tfd.RelaxedOneHotCategorical(0.5, logits)
    binary = tfd.RelaxedBernoulli(1.5, logits)
    return [
        described(relaxed, ""),
        described(relaxed, "", tf.constant([0.2, 0.3, 0.5])),
        described(tfd.ExpRelaxedOneHotCategorical(2.0, probs=[0.1, 0.9]), ""),
        described(tfd.RelaxedBernoulli(0.7, probs=[0.2, 0.6]), "", tf.constant(0.3)),
        described(binary, ""),
        evaluated(tf.gradients(relaxed.sample(seed=1)[:, 0], logits)),
        evaluated(tfd.RelaxedOneHotCategorical([0.5, 2.0], logits).sample(seed=1)),
    ]


def case_scalars():
    logistic, poisson = tfd.Logistic(noise(2), 0.5), tfd.Poisson(noise(2) * 5)
    tails = [logistic.cdf(1.0), logistic.log_cdf(1.0), logistic.log_survival_function(1.0)]
    return [
        described(logistic, "mean mode stddev variance entropy"),
        described(poisson, "mean mode stddev", tf.constant([[0.0], [3.0]])),
        evaluated([tails, poisson.cdf(2.0)]),
    ]


def case_combined():
    independent = tfd.Independent(tfd.Normal(noise(2, 3), 0.5), 1)
    choice = tfd.Categorical(noise(2, 3))
    family = tfd.MixtureSameFamily(choice, tfd.MultivariateNormalDiag(noise(2, 3, 2), [0.5, 1.0]))
    listed = tfd.Mixture(choice, [tfd.Normal(noise(2) * i, 1.0 + i) for i in range(3)])
    return [
        described(independent, "mean stddev entropy"),
        described(family, "mean variance", noise(3, 1, 2)),
        described(listed, "mean stddev", noise(2)),
        evaluated(independent.kl_divergence(tfd.Independent(tfd.Normal(tf.zeros(3), 1.0), 1))),
    ]


def case_a_mixture_picks_by_its_weights():
    parts = tfd.Normal([[0.0, 1.0], [1.0, 0.0]], 0.01)
    samples = tfd.MixtureSameFamily(tfd.Categorical(probs=[[0.2, 0.8]] * 2), parts).sample(
        4000, seed=1
    )
    return np.round(evaluated(samples).mean(0), 1)


def case_percentile_and_matrices():
    values = noise(2, 3, 4)
    return evaluated(
        [
            [tfd.percentile(tf.range(count), 50) for count in (2, 4, 5)],
            tfd.percentile(values, 30.0, [0, -1], "lower", keep_dims=True),
            tfd.percentile(values, 70, 1, "higher"),
            tf.gradients(tfd.percentile(values, 95), values)[0][0],
            tfd.fill_triangular(noise(6)),
            tfd.matrix_diag_transform(noise(2, 2), tfd.softplus_inverse),
        ]
    )
