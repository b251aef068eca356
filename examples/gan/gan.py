"""A small WGAN-GP in TensorFlow 1, as such models were written. It draws 16x16 grey pictures."""

import tensorflow as tf

NOISE, PENALTY = 16, 10.0


def generator(noise):
    with tf.variable_scope("generator", reuse=tf.AUTO_REUSE):
        x = tf.layers.dense(noise, 128, tf.nn.relu, name="hidden")
        x = tf.reshape(tf.layers.dense(x, 4 * 4 * 32, tf.nn.relu, name="grid"), [-1, 4, 4, 32])
        x = tf.layers.conv2d_transpose(x, 16, 4, 2, "same", activation=tf.nn.relu, name="up")
        return tf.layers.conv2d_transpose(x, 1, 4, 2, "same", activation=tf.sigmoid, name="out")


def critic(picture):
    with tf.variable_scope("critic", reuse=tf.AUTO_REUSE):
        x = tf.layers.conv2d(picture, 16, 4, 2, "same", activation=tf.nn.leaky_relu, name="down")
        x = tf.layers.conv2d(x, 32, 4, 2, "same", activation=tf.nn.leaky_relu, name="lower")
        x = tf.layers.dense(tf.layers.flatten(x), 64, tf.nn.leaky_relu, name="hidden")
        return tf.layers.dense(x, 1, use_bias=False, name="score")


def model(image):
    count = tf.shape(image)[0]
    fake = generator(tf.random_normal([count, NOISE]))
    distance = tf.reduce_mean(critic(image)) - tf.reduce_mean(critic(fake))

    # The critic's slope is held near 1 between real and fake pictures.
    between = image + tf.random_uniform([count, 1, 1, 1]) * (fake - image)
    (gradient,) = tf.gradients(critic(between), between)
    slope = tf.sqrt(tf.reduce_sum(tf.square(gradient), [1, 2, 3]) + 1e-12)
    critic_loss = PENALTY * tf.reduce_mean(tf.square(slope - 1)) - distance

    for scope, loss in [("critic", critic_loss), ("generator", distance)]:
        optimizer = tf.train.AdamOptimizer(1e-3, beta1=0.5, beta2=0.9)
        optimizer.minimize(loss, var_list=tf.trainable_variables(scope))
    return {"distance": distance, "samples": fake}
