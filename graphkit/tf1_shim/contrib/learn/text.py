"""`tf.contrib.learn.preprocessing`: turning documents into rows of word numbers.

The attributes of these classes have 1.15's names, because saved vocabularies are pickles of them.
"""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

OLD_FILES = ("text", "categorical_vocabulary")
_OLD_PACKAGE = "tensorflow.contrib.learn.python.learn.preprocessing"
_ACRONYM, _START_OF_CAMEL_CASE, _WORD = r"[A-Z]{2,}(?![a-z])", r"[A-Z][a-z]+(?=[A-Z])", r"[\w'-]+"
TOKENIZER_RE = re.compile(f"{_ACRONYM}|{_START_OF_CAMEL_CASE}|{_WORD}")


def tokenizer(iterator: Iterable[str]) -> Iterator[list[str]]:
    """Yield the words of each document."""
    return map(TOKENIZER_RE.findall, iterator)


class CategoricalVocabulary:
    """Numbers for words, in the order in which they were first seen. 0 is for unknown words."""

    def __init__(self, unknown_token: str = "<UNK>", support_reverse: bool = True) -> None:
        self._unknown_token, self._support_reverse = unknown_token, support_reverse
        self._freq: dict[Any, int] = defaultdict(int)
        self._freeze = False
        self._number([])

    def __len__(self) -> int:
        return len(self._mapping)

    def freeze(self, freeze: bool = True) -> None:
        self._freeze = freeze

    def get(self, category: Any) -> int:
        """Return a word's number. A new word gets the next one, or 0 after `freeze`."""
        if not self._freeze and category not in self._mapping:
            self._mapping[category] = len(self)
            if self._support_reverse:
                self._reverse_mapping.append(category)
        return self._mapping.get(category, 0)

    def add(self, category: Any, count: int = 1) -> None:
        if self.get(category):
            self._freq[category] += count

    def trim(self, min_frequency: int, max_frequency: int = -1) -> None:
        """Keep the words whose count lies strictly between the two, and number them by count."""
        counts = self._freq
        ranked = sorted(counts, key=lambda word: (-counts[word], isinstance(word, str), word))
        kept = [
            word
            for word in ranked
            if counts[word] > min_frequency and not 0 < max_frequency <= counts[word]
        ]
        self._number(kept)
        self._freq = defaultdict(int, {word: counts[word] for word in kept})

    def reverse(self, class_id: int) -> Any:
        if not self._support_reverse:
            raise ValueError("reverse needs a vocabulary that was made with support_reverse=True.")
        return self._reverse_mapping[class_id]

    def _number(self, words: list[Any]) -> None:
        self._reverse_mapping = [self._unknown_token, *words]
        self._mapping = {word: number for number, word in enumerate(self._reverse_mapping)}


class VocabularyProcessor:
    """Maps each document to int64 [max_document_length], cut or padded with zeros."""

    def __init__(
        self,
        max_document_length: int,
        min_frequency: int = 0,
        vocabulary: Any = None,
        tokenizer_fn: Any = None,
    ) -> None:
        self.max_document_length, self.min_frequency = max_document_length, min_frequency
        self.vocabulary_ = vocabulary or CategoricalVocabulary()
        self._tokenizer = tokenizer_fn or tokenizer

    def fit(self, raw_documents: Iterable[str], unused_y: Any = None) -> "VocabularyProcessor":
        vocabulary = self.vocabulary_
        for word in chain.from_iterable(self._tokenizer(raw_documents)):
            vocabulary.add(word)
        if self.min_frequency > 0:  # trimming also renumbers the words
            vocabulary.trim(self.min_frequency)
        vocabulary.freeze()
        return self

    def fit_transform(
        self, raw_documents: Iterable[str], unused_y: Any = None
    ) -> Iterator[np.ndarray]:
        self.fit(raw_documents)
        return self.transform(raw_documents)

    def transform(self, raw_documents: Iterable[str]) -> Iterator[np.ndarray]:
        length = self.max_document_length
        for words in self._tokenizer(raw_documents):
            numbers = [self.vocabulary_.get(word) for word in list(words)[:length]]
            yield np.array(numbers + [0] * (length - len(numbers)), np.int64)

    def reverse(self, documents: Iterable[Iterable[int]]) -> Iterator[str]:
        for numbers in documents:
            yield " ".join(map(self.vocabulary_.reverse, numbers))

    def save(self, filename: str) -> None:
        """Write a pickle that TensorFlow 1.15 can restore too."""
        content = io.BytesIO()
        _Pickler(content, protocol=2).dump(self)
        with tf.gfile.GFile(filename, "wb") as file:
            file.write(content.getvalue())

    @classmethod
    def restore(cls, filename: str) -> Any:
        with tf.gfile.GFile(filename, "rb") as file:
            return _Unpickler(io.BytesIO(file.read()), encoding="utf-8").load()


#: What a pickle names, by its module and name in 1.15.
_PICKLED = {
    (f"{_OLD_PACKAGE}.text", "tokenizer"): tokenizer,
    (f"{_OLD_PACKAGE}.text", "VocabularyProcessor"): VocabularyProcessor,
    (f"{_OLD_PACKAGE}.categorical_vocabulary", "CategoricalVocabulary"): CategoricalVocabulary,
}


class _Pickler(pickle._Pickler):
    """Names this module's classes as 1.15 did. Only the pickler in Python lets one do that."""

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        for (module, name), own in _PICKLED.items():
            if obj is own:
                self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())  # type: ignore[attr-defined]
                return
        super().save(obj, save_persistent_id)  # type: ignore[misc]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _PICKLED.get((module, name)) or super().find_class(module, name)
