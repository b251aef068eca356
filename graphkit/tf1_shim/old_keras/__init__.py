"""What tf-keras lacks of standalone Keras 2.2, and of `tf.keras` 1.15. It needs the extra `tf1`."""
