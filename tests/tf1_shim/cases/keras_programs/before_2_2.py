"""A hierarchical model with masks. It prints before_2_2.json on Keras 2.1.6 and TensorFlow 1.15."""

import json
import sys

import numpy as np
from keras.layers import GRU, Embedding, Input, Merge, TimeDistributed  # noqa: F401
from keras.models import Model

words = Input((3,), dtype="int32")
sentence = Model(words, GRU(2)(Embedding(4, 2, mask_zero=True)(words)))
text = Input((2, 3), dtype="int32")
# The first hides the sentence model's mask. The second hides the embedding's from the GRU.
nested = GRU(2)(TimeDistributed(sentence)(text))
flat = TimeDistributed(GRU(2))(Embedding(4, 2, mask_zero=True)(text))
model = Model(text, [nested, flat])
random = np.random.RandomState(0)
model.set_weights([random.normal(size=weight.shape) for weight in model.get_weights()])
outputs = model.predict(np.array([[[1, 2, 0], [0, 0, 0]]]))
json.dump([round(float(value), 6) for output in outputs for value in output.ravel()], sys.stdout)
