"""Multivariate normal distributions: `loc + scale @ noise`, with `loc` [..., K]."""

import math
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.distributions.base import Distribution

_LOG_TWO_PI = math.log(2 * math.pi)


class _MultivariateNormal(Distribution):
    """A normal distribution whose `scale` is a diagonal or lower triangular linear operator."""

    def __init__(self, arguments: dict[str, Any], scale: tf.linalg.LinearOperator) -> None:
        loc, diagonal = arguments["loc"], scale.diag_part()
        self.loc = None if loc is None else tf.convert_to_tensor(loc, scale.dtype)
        self.scale, self._is_diagonal = scale, isinstance(scale, tf.linalg.LinearOperatorDiag)
        checks = [scale.assert_non_singular()] if arguments["validate_args"] else []
        with tf.control_dependencies(checks):
            zeros = tf.zeros_like(diagonal)
            self._centre = zeros if loc is None else self.loc + zeros
        self._diagonal = diagonal + tf.zeros_like(self._centre)
        super().__init__(arguments, self._centre, event_rank=1)

    def _whiten(self, columns: tf.Tensor) -> tf.Tensor:
        """Return `columns` [..., K, N] multiplied by the inverse of the scale."""
        return tf.matrix_triangular_solve(self.scale.to_dense(), columns)

    def _log_scale(self) -> tf.Tensor:
        return tf.log(tf.abs(self._diagonal))

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        noise = tf.random_normal(self._sample_shape(n), dtype=self.dtype, seed=seed)
        if self._is_diagonal:
            return self._centre + self._diagonal * noise
        return self._centre + tf.linalg.matvec(self.scale.to_dense(), noise)

    def _standardised(self, value: tf.Tensor) -> tf.Tensor:
        offset = value - self._centre
        if self._is_diagonal:
            return offset / self._diagonal
        return self._whiten(offset[..., None])[..., 0]

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        terms = (tf.square(self._standardised(value)) + _LOG_TWO_PI) / 2 + self._log_scale()
        return -tf.reduce_sum(terms, -1)

    def _entropy(self) -> tf.Tensor:
        return tf.reduce_sum((1 + _LOG_TWO_PI) / 2 + self._log_scale(), -1)

    def _mean(self) -> tf.Tensor:
        return tf.identity(self._centre)

    _mode = _mean

    def _covariance(self) -> tf.Tensor:
        matrix = self.scale.to_dense()
        return tf.matmul(matrix, matrix, transpose_b=True)

    def _stddev(self) -> tf.Tensor:
        return tf.abs(self.scale.diag_part()) if self._is_diagonal else tf.sqrt(self._variance())

    def _variance(self) -> tf.Tensor:
        if self._is_diagonal:
            return tf.square(self.scale.diag_part())
        return tf.reduce_sum(tf.square(self.scale.to_dense()), -1)


@tf.distributions.RegisterKL(_MultivariateNormal, _MultivariateNormal)
def _divergence(a: _MultivariateNormal, b: _MultivariateNormal, name: Any = None) -> tf.Tensor:
    if a._is_diagonal and b._is_diagonal:
        spread = tf.square(a._diagonal / b._diagonal)
    else:
        spread = tf.reduce_sum(tf.square(b._whiten(a.scale.to_dense())), -1)
    distance = tf.square(b._standardised(a._centre))
    return tf.reduce_sum(b._log_scale() - a._log_scale() + (spread + distance - 1) / 2, -1)


def _ones_like_loc(loc: Any) -> tf.Tensor:
    if loc is None:
        raise ValueError("A multivariate normal needs `loc` or a scale, to know its size.")
    loc = tf.convert_to_tensor(loc)
    ones = tf.ones(tf.shape(loc)[-1:], loc.dtype)
    ones.set_shape(loc.shape[-1:])
    return ones


class MultivariateNormalDiag(_MultivariateNormal):
    """A normal with the deviations `scale_diag` [..., K] + `scale_identity_multiplier` [...]."""

    def __init__(
        self,
        loc: Any = None,
        scale_diag: Any = None,
        scale_identity_multiplier: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalDiag",
    ) -> None:
        arguments = dict(locals())
        diagonal = _ones_like_loc(loc) if scale_diag is None else tf.convert_to_tensor(scale_diag)
        if scale_identity_multiplier is not None:
            shared = tf.convert_to_tensor(scale_identity_multiplier, diagonal.dtype)[..., None]
            diagonal = diagonal * shared if scale_diag is None else diagonal + shared
        super().__init__(arguments, tf.linalg.LinearOperatorDiag(diagonal))


class MultivariateNormalDiagWithSoftplusScale(MultivariateNormalDiag):
    """A normal whose standard deviations are the softplus of `scale_diag`."""

    def __init__(self, loc: Any, scale_diag: Any, *rest: Any, **named: Any) -> None:
        super().__init__(loc, tf.nn.softplus(scale_diag), None, *rest, **named)
        del self._parameters["scale_identity_multiplier"]
        self._parameters["scale_diag"] = scale_diag


class MultivariateNormalTriL(_MultivariateNormal):
    """A normal whose scale is the lower triangle of `scale_tril` [..., K, K]."""

    def __init__(
        self,
        loc: Any = None,
        scale_tril: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalTriL",
    ) -> None:
        arguments = dict(locals())
        matrix = tf.matrix_diag(_ones_like_loc(loc)) if scale_tril is None else scale_tril
        super().__init__(arguments, _triangle(matrix))


class MultivariateNormalFullCovariance(_MultivariateNormal):
    """A normal whose covariance is `covariance_matrix` [..., K, K]."""

    def __init__(
        self,
        loc: Any = None,
        covariance_matrix: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalFullCovariance",
    ) -> None:
        arguments = dict(locals())
        if covariance_matrix is None:
            covariance_matrix = tf.matrix_diag(_ones_like_loc(loc))
        matrix = tf.convert_to_tensor(covariance_matrix)
        checks = [tf.assert_near(matrix, tf.matrix_transpose(matrix))] if validate_args else []
        with tf.control_dependencies(checks):
            # Where 1.15 raised an error, today's Cholesky factor is NaN.
            factor = tf.check_numerics(tf.cholesky(matrix), "A covariance is not positive definite")
        super().__init__(arguments, _triangle(factor))


def _triangle(matrix: Any) -> tf.linalg.LinearOperator:
    return tf.linalg.LinearOperatorLowerTriangular(tf.convert_to_tensor(matrix))
