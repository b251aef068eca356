"""`tf.contrib.image`, `tf.contrib.resampler` and `tf.contrib.signal`."""

import numpy as np
import tensorflow as tf

image, signal = tf.contrib.image, tf.contrib.signal


def noise(*shape):
    return tf.constant(np.random.RandomState(sum(shape)).uniform(0, 1, shape), tf.float32)


def evaluated(tensors):
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as session:
        return session.run(tensors)


def with_gradients(result, *inputs):
    weights = tf.reshape(tf.cos(tf.cast(tf.range(tf.size(result)), tf.float32)), tf.shape(result))
    gradients = tf.gradients(result, inputs, weights)
    gradients = [[] if each is None else tf.convert_to_tensor(each) for each in gradients]
    return result.shape.as_list(), evaluated([result, gradients])


def case_rotate():
    batch, angles = noise(2, 3, 4, 1), tf.constant([0.4, -2.0])
    plane = tf.cast(noise(4, 5) * 255, tf.uint8)
    return [
        with_gradients(image.rotate(batch, angles, "bilinear"), batch, angles),
        evaluated([image.rotate(plane, 0.7), image.rotate(plane, np.pi / 2)]),
        evaluated(image.rotate(plane, 0.7, "BILINEAR")),
    ]


def case_transform():
    picture = noise(3, 4, 2)
    turn = image.angles_to_projective_transforms(0.3, 3, 4)
    move = image.translations_to_projective_transforms([0.5, -1])
    both = image.compose_transforms(turn, move, [1, 0.1, 0, 0, 1, 0, 0.05, 0.02])
    return [
        evaluated([both, image.flat_transforms_to_matrices(both)]),
        with_gradients(image.transform(picture, both, "BILINEAR", [2, 3]), picture),
        with_gradients(image.translate(picture, [0.5, -1.5]), picture),
    ]


def case_dense_warp():
    pictures = noise(2, 3, 3, 1)
    flows = [noise(2, 3, 3, 2) * 4 - 2, tf.zeros([2, 3, 3, 2])]
    return [with_gradients(image.dense_image_warp(pictures, f), pictures, f) for f in flows]


def case_splines():
    points, values, queries = noise(1, 5, 2) * 2, noise(1, 5, 1), noise(1, 3, 2)
    return [
        with_gradients(image.interpolate_spline(points, values, queries, *options), values, queries)
        for options in [(1, 0.1), (2,), (3,), (4, 0.1)]
    ]


def case_sparse_warp():
    picture, source = noise(1, 4, 5, 1), tf.constant([[[1.3, 1.1], [2.2, 3.4], [0.7, 2.9]]])
    return [
        evaluated(image.sparse_image_warp(picture, source, source + noise(1, 3, 2) / 2, 2, 0.0, n))
        for n in (0, 2)
    ]


def case_connected_components():
    mask, levels = noise(9, 9) > 0.4, tf.cast(noise(2, 4, 5) * 3, tf.int32)
    return evaluated([image.connected_components(x) for x in (mask, levels, tf.zeros([1, 2]))])


def case_resampler():
    data, on_edges = noise(2, 3, 4, 2), [[-1, 0], [0, 0], [3, 2], [4, 1], [3.5, -0.5], [np.nan, 1]]
    warps = [noise(2, 2, 3, 2) * 6 - 1.5, tf.constant([on_edges] * 2)]
    return [with_gradients(tf.contrib.resampler.resampler(data, w), data, w) for w in warps]


def case_signal():
    sound = noise(1, 30) - 0.5
    spectra = signal.stft(sound, 12, 6, pad_end=True)
    mel = signal.linear_to_mel_weight_matrix(4, 9, 8000, 100.0, 3800.0)
    cepstra = signal.mfccs_from_log_mel_spectrograms(tf.log(tf.abs(spectra[0]) @ mel + 1e-3))
    again = signal.inverse_stft(spectra, 12, 6, window_fn=signal.inverse_stft_window_fn(6))
    windows = [signal.hann_window(5), signal.hamming_window(4, periodic=False)]
    summed = signal.overlap_and_add(signal.frame(sound, 8, 5), 3)
    return with_gradients(cepstra, sound), evaluated([mel, again, windows, summed])
