"""Writes the files that lockstep reads, and reads the ones that it writes, with numpy alone."""

import gzip
import json
from pathlib import Path

import numpy as np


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


def save_idx(path, values):
    """As bytes, and compressed if the name ends in .gz."""
    content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.astype("u1").tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)


def load_weights(folder):
    return load_tensors(Path(folder, "model.safetensors"))


def load_tensors(path):
    """The float32 tensors of a safetensors file, by name."""
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(content[start:][slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
    }


def assert_tensors_close(actual, expected, rtol=0, atol=0):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol, atol, equal_nan=False, err_msg=name)
