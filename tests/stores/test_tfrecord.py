"""TFRecord files against TensorFlow's reader and writer, and under damage."""

import pytest
import tensorflow as tf

from fl_client.common.errors import ExampleIteratorError
from fl_client.stores.formats.tfrecord import read_records, write_records

RECORDS = [b"first", b"", b"x" * 200_000, b"last"]


def written_by_tensorflow(path, records, compression):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize(
    "records", [RECORDS, [], [bytes(0x8B1F)], [bytes(0x9C78)]], ids=["some", "none", "like gzip", "like zlib"]
)
def test_compression_is_detected_from_the_content(tmp_path, compression, records):
    assert list(read_records(written_by_tensorflow(tmp_path / "data", records, compression))) == records


def test_tensorflow_reads_ours(tmp_path):
    write_records(tmp_path / "data", RECORDS)
    assert list(tf.data.TFRecordDataset(str(tmp_path / "data")).as_numpy_iterator()) == RECORDS


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_damaged_file_is_never_a_shorter_dataset(tmp_path, compression):
    records = [b"private one", b"private two"]
    content = written_by_tensorflow(path := tmp_path / "data", records, compression).read_bytes()
    # A plain file cut between two records is a valid file; the format has no end mark.
    cuts = [content[:size] for size in range(1, len(content)) if compression or size != len(content) // 2]
    flips = [
        content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for at in range(10 * bool(compression), len(content))
    ]
    for damaged in cuts + flips:
        path.write_bytes(damaged)
        try:
            assert list(read_records(path)) == records  # a flipped padding bit changes nothing
            assert compression
        except ExampleIteratorError as error:
            message = str(error)
            assert str(path) in message
            assert "private" not in message.replace(str(path), "")
