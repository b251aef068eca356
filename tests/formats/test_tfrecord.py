import gzip

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.formats.tfrecord import RecordFile

SIZES = [0, 1, 127, 128, 4096, 5000, 70_001]


def write(path, payloads):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


@pytest.fixture
def blobs():
    return [np.random.default_rng(size).bytes(size) for size in SIZES]


@pytest.fixture
def path(tmp_path, blobs):
    examples = [tf.train.Example() for _ in blobs]
    for example, blob in zip(examples, blobs, strict=True):
        example.features.feature["blob"].bytes_list.value.append(blob)
        example.features.feature["count"].int64_list.value.append(len(blob))
    return write(tmp_path / "a.tfrecords", [example.SerializeToString() for example in examples])


def test_reads_what_tensorflow_wrote_in_any_order(path, blobs):
    file = RecordFile(path)
    assert len(file) == len(blobs)
    for index in reversed(range(len(file))):
        assert file.features(index) == {"blob": blobs[index]}


@pytest.mark.parametrize("lost", [1, 4, 5, 70_000])
def test_a_truncated_file_is_refused_by_name(path, lost):
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match=r"a\.tfrecords: record 6 is cut short"):
        RecordFile(path)


def test_part_of_a_header_is_not_a_clean_end(path):
    path.write_bytes(path.read_bytes() + b"12345")
    with pytest.raises(InputError, match="record 7 is cut short"):
        RecordFile(path)


def test_a_flipped_bit_fails_the_checksum(path):
    content = bytearray(path.read_bytes())
    content[-30_000] ^= 4
    path.write_bytes(content)
    with pytest.raises(InputError, match="record 6 fails its checksum"):
        RecordFile(path).features(6)


def test_a_compressed_file_gets_the_remedy(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(InputError, match="unpack it"):
        RecordFile(path)


def test_arbitrary_payloads_give_a_message_or_nothing(tmp_path):
    rng = np.random.default_rng(0)
    file = RecordFile(write(tmp_path / "b", [b"\n\x08" + rng.bytes(8) for _ in range(300)]))
    refused = 0
    for index in range(len(file)):
        try:
            assert file.features(index) == {}
        except InputError as error:
            assert f"record {index} is not a tf.train.Example" in str(error)
            refused += 1
    assert refused > 250
