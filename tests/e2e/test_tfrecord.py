"""TFRecord files, framed by TensorBoard's writer and encoded by protobuf."""

import functools
import gzip

import numpy as np
import pytest

from files import classification, save_idx, save_npy
from harness import evaluate, lockstep, train

pytestmark = pytest.mark.tensorboard


@functools.cache
def example_class():
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def message(name, label=field.LABEL_OPTIONAL, **fields):
        added = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            added.field.add(name=key, number=number, label=label, **typed)

    for name, kind in (("Bytes", field.TYPE_BYTES), ("Floats", field.TYPE_FLOAT), ("Integers", field.TYPE_INT64)):
        message(name, field.LABEL_REPEATED, value=kind)
    message("Feature", bytes_list="Bytes", float_list="Floats", int64_list="Integers")
    message("Entry", key=field.TYPE_STRING, value="Feature")
    message("Features", field.LABEL_REPEATED, feature="Entry")
    message("Example", features="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def write(path, **columns):
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (gzip.open if path.endswith(".gz") else open)(path, "wb") as file:
        for row in zip(*columns.values(), strict=True):
            example = example_class()()
            for name, value in zip(columns, row, strict=True):
                feature = example.features.feature.add(key=name).value
                if isinstance(value, bytes):
                    feature.bytes_list.value.append(value)
                else:
                    values = np.atleast_1d(value)
                    (feature.float_list if values.dtype.kind == "f" else feature.int64_list).value.extend(
                        values.tolist()
                    )
            RecordWriter(file).write(example.SerializeToString())


def hash_of(*options, **settings):
    return train(options, "--epochs 2", **settings)["weights_hash"]


@pytest.mark.sanitize
def test_numbers_train_as_from_arrays_whether_in_one_file_or_many():
    x, y = classification(60)
    age = np.arange(-30, 30)
    expected = hash_of(save_npy(np.column_stack([age, x]), y), ranks=2)
    write("all.tfrecord", x=x, label=y, age=age, id=y)
    assert hash_of("--data all.tfrecord --ignore-columns id", ranks=2) == expected
    write("part.tfrecord-0-of-2.gz", x=x[:7], age=age[:7], digit=y[:7])
    write("part.tfrecord-1-of-2", digit=y[7:], age=age[7:], x=x[7:])
    assert hash_of("--data part.* --columns age,x --label-column digit", ranks=2) == expected


def test_raw_bytes_are_scaled_like_idx():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 9), dtype=np.uint8)
    y = pixels[:, 0] % 3
    save_idx("x.idx", pixels)
    save_idx("y.idx", y)
    write("images", image=[row.tobytes() for row in pixels], label=y, age=y * 0.5)
    options = "--data images --format tfrecord --columns"
    assert hash_of(options, "image:uint8") == hash_of("--data x.idx --labels y.idx")
    mixed = np.column_stack([pixels / np.float32(255), y * 0.5])
    assert hash_of(options, "image:uint8,age") == hash_of(save_npy(mixed, y))


def test_names_are_agreed_across_shards_and_kept_for_evaluation():
    x, y = classification(90)
    names = np.array([b"ant", b"bee", b"cat"], dtype=object)[y]
    for rank, rows in enumerate((y == 2, y > 5, y < 2)):
        write(f"{rank}.tfrecord", x=x[rows], label=names[rows])
    result = train("--data {rank}.tfrecord --lr 0.02 --epochs 20 --out run", ranks=3)
    assert result["samples"] == 20 * 90
    assert evaluate("--weights run/model.safetensors --data 0.tfrecord")["accuracy"] > 0.9
    write("new.tfrecord", x=x[:1], label=[b"dog"])
    assert "'dog'" in lockstep("eval --weights run/model.safetensors --data new.tfrecord").expect(2).stderr


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": [b"\xff\xd8\xff\xe0JFIF\xff\xd9"] * 2}, "--columns x:uint8", "JPEG"),
        ({"x": [b"\x89PNG\r\n\x1a\n...."] * 2}, "", "PNG"),
        ({"x": [b"raw"] * 2}, "", "--columns x:uint8"),
        ({"x": [[1, 2], [3]]}, "", "record 2"),
        ({"x": [1, 2]}, "--columns z", "only label, x"),
    ],
)
def test_refusals(columns, options, words):
    write("bad.tfrecord", label=[0, 1], **columns)
    message = lockstep("train --json --data bad.tfrecord", options).expect(2).result["failure"]["message"]
    assert "bad.tfrecord, record" in message
    assert words in message
