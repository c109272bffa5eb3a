"""The same samples give the same weights, however they are stored."""

from pathlib import Path

import numpy as np
import pytest

from files import save_idx, save_npy
from harness import train

IMAGES = np.random.default_rng(0).integers(2, size=(41, 3, 4))
ROWS = IMAGES.reshape(41, 12).astype(np.float32)
LABELS = np.arange(41) % 3


def weights_hash(*options):
    return train(options, "--model 8,relu,3 --epochs 2")["weights_hash"]


@pytest.mark.sanitize
def test_npy_types_byte_orders_and_layouts():
    expected = weights_hash(save_npy(ROWS, LABELS))
    variants = {
        "big-endian float64, float labels": (ROWS.astype(">f8"), LABELS.astype("<f4")),
        "float16, a column of labels": (ROWS.astype("<f2"), LABELS.reshape(-1, 1)),
        "bool images": (IMAGES.astype(bool), LABELS.astype("u1")),
        "uint8 is not taken for pixels": (IMAGES.astype("u1"), LABELS.astype(">i4")),
        "Fortran-order big-endian images": (np.asfortranarray(IMAGES.astype(">i2")), LABELS),
    }
    for name, (x, y) in variants.items():
        assert weights_hash(save_npy(x, y)) == expected, name
    assert weights_hash(save_npy(1 - ROWS, LABELS)) != expected


@pytest.mark.parametrize("suffix", ["", pytest.param(".gz", marks=pytest.mark.sanitize)], ids=["plain", "gzip"])
def test_a_folder_like_mnist_is_scaled_and_evaluated_on_t10k(suffix):
    folder = Path("my digits")
    folder.mkdir()
    for split, rows in (("train", 41), ("t10k", 9)):
        save_idx(folder / f"{split}-images-idx3-ubyte{suffix}", 255 * IMAGES[:rows])
        save_idx(folder / f"{split}-labels-idx1-ubyte{suffix}", LABELS[:rows])
    result = train("--data", folder, "--model 8,relu,3 --epochs 2")
    assert (result["samples"], result["eval"]["samples"]) == (82, 9)
    assert result["weights_hash"] == weights_hash(save_npy(ROWS, LABELS))
