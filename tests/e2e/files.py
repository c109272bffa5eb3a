"""Writes the files that lockstep reads, and reads the ones that it writes, with numpy, and Pillow for images."""

import csv
import gzip
import json
from importlib import import_module
from pathlib import Path

import numpy as np

from harness import lockstep

DTYPES = {"F32": "<f4", "I64": "<i8", "U8": "u1"}


def classification(rows, features=6, classes=3, seed=0):
    """Features, and labels that follow a linear rule. The rule is the same for every seed."""
    rule = np.random.default_rng(99).normal(size=(features, classes))
    x = np.random.default_rng(seed).normal(size=(rows, features)).astype(np.float32)
    return x, (x @ rule).argmax(axis=1)


def save_npy(x, y, name="train", role=""):
    """Gives the options that name the two files; with role="eval-", as the data to evaluate on."""
    np.save(f"{name}-x.npy", x)
    np.save(f"{name}-y.npy", y)
    return f"--{role}data {name}-x.npy --{role}labels {name}-y.npy"


def save_table(**columns):
    """Gives the option that names the file."""
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return "--data a.csv"


def save_idx(path, values):
    """As bytes, and compressed if the name ends in .gz."""
    content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.astype("u1").tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)


def picture(height=12, width=12, seed=0):
    """Smooth, as photographs are, and unlike itself when turned."""
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return import_module("PIL.Image").fromarray(coarse).resize((width, height))


def save_image(image, path, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **settings)


def make_folder(folder="pets", count=6, classes=("cat", "dog", "fox"), size=12):
    for index in range(count):
        save_image(picture(size, size, index), f"{folder}/{classes[index % len(classes)]}/{index}.png")


def with_stray_bytes(jpeg):
    return jpeg.replace(b"\xff\xdb", b"abc\xff\xdb", 1)


def ids_of(*options):
    """What `tokenize --data` writes, which it leaves in out.npy."""
    count = lockstep("tokenize --json --output out.npy --data", options).expect(0).result["tokens"]
    assert count == len(np.load("out.npy"))
    return np.load("out.npy").tolist()


def load_weights(folder):
    return load_tensors(Path(folder, "model.safetensors"))


def load_tensors(path):
    """The tensors of a safetensors file, by name."""
    header, data = split_safetensors(path)
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def split_safetensors(path):
    """The header, and the data."""
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), content[start:]


def join_safetensors(path, header, data):
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def save_in_bf16(path, target):
    """Cuts each float32 of a safetensors file short, and drops its metadata."""
    header, data = {}, b""
    for name, values in load_tensors(path).items():
        halves = (values.view("<u4") >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data) + len(halves)]}
        data += halves
    join_safetensors(target, header, data)


def save_tensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        array = np.array(values, "<f4")
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    join_safetensors(path, header, data)


def metadata_of(path):
    return split_safetensors(path)[0]["__metadata__"]


def description_of(path):
    return json.loads(metadata_of(path)["lockstep"])


def edit_metadata(path, **entries):
    header, data = split_safetensors(path)
    header["__metadata__"] |= entries
    join_safetensors(path, header, data)


def assert_tensors_close(actual, expected, rtol=0, atol=0):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol, atol, equal_nan=False, err_msg=name)
