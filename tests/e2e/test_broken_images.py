"""Image files that are damaged, hostile, or not the same on all hosts."""

import csv
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from files import make_folder, picture, save_image, with_stray_bytes
from harness import LOCKSTEP, lockstep, mpirun, peak_megabytes, refusal, run, train

pytestmark = pytest.mark.images

MODEL = "--model conv:4,relu,avgpool,auto"
JOB = MODEL, "--data pets --image-size 8"


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def cut_short(path):
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole[: len(whole) // 2])
    return whole


@pytest.mark.parametrize("ending", ["png", pytest.param("jpg", marks=pytest.mark.sanitize), "webp", "gif", "bmp"])
def test_a_dry_run_lists_every_broken_image(ending):
    make_folder()
    save_image(picture(90, 90), f"whole.{ending}")
    whole = Path(f"whole.{ending}").read_bytes()
    broken = [whole[: len(whole) * 3 // 4], with_stray_bytes(whole)[: len(whole) * 3 // 4], b"", b"<html>404</html>"]
    for index, content in enumerate(3 * broken):
        Path(f"pets/dog/broken-{index}.{ending}").write_bytes(content)
    said = lockstep("train --dry-run", JOB, ranks=2).expect(2).stderr
    assert all(f"pets/dog/broken-{index}.{ending} is not a sound image" in said for index in range(12))
    assert "12 of the 18 images in pets cannot be decoded, which is over 1%" in said


def test_a_few_are_left_out_and_mending_them_does_not_block_resuming():
    make_folder(count=120)
    whole = cut_short("pets/dog/7.png")
    ended = lockstep("train --json --epochs 1 --reproducible --out run", JOB, ranks=2).expect(0)
    assert ended.result["samples"] == 119
    assert "pets/dog/7.png is not a sound image" in ended.stderr

    lockstep("predict --weights run --data pets --output out.csv", ranks=2).expect(0)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert (len(rows), [row["path"] for row in rows if not row["prediction"]]) == (120, ["pets/dog/7.png"])
    lockstep("predict --weights run --data pets --output out.npy").expect(0)
    assert np.isnan(np.load("out.npy")).any(axis=1).tolist() == [not row["prediction"] for row in rows]

    unbroken = train(JOB, "--epochs 2 --reproducible")
    Path("pets/dog/7.png").write_bytes(whole)
    assert train("--epochs 2 --out run")["weights_hash"] == unbroken["weights_hash"]


def test_a_whole_class_or_a_read_error_is_never_skipped():
    make_folder(count=120)
    Path("pets/yak").mkdir()
    Path("pets/yak/0.png").write_text("<html>")
    assert "'yak'" in refusal("train", JOB)
    # Its first page is not mapped, so reading it fails as a bad disk would.
    Path("pets/yak/0.png").unlink()
    Path("pets/cat/unreadable.png").symlink_to("/proc/self/mem")
    assert "cannot read pets/cat/unreadable.png" in refusal("train", JOB)


def test_ranks_whose_images_differ_only_in_content_do_not_train_together():
    for folder, shift in (("one", 0), ("other", 1)):
        for index in range(6):
            save_image(picture(seed=index + shift), f"{folder}/{index % 2}/{index}.png", compress_level=0)
    commands = ([LOCKSTEP, "train --json", MODEL, "--data", folder] for folder in ("one", "other"))
    assert run(mpirun(*commands)).result["failure"]["kind"] == "mismatch"


def test_over_100_megapixels_are_refused_before_decoding():
    make_folder()
    path = Path("pets/cat/0.png")
    png = path.read_bytes()
    path.write_bytes(png[:8] + png_chunk(b"IHDR", struct.pack(">II", 10_001, 10_000) + png[24:29]) + png[33:])
    assert "claims 10,001 by 10,000 pixels" in refusal("train", JOB)
    save_image(picture(), path, format="JPEG")
    path.write_bytes(path.read_bytes().replace(*(struct.pack(">BHH", 8, side, side) for side in (12, 60_000))))
    assert "claims 60,000 by 60,000 pixels" in refusal("train", JOB)


def test_a_pngs_text_chunks_take_no_memory():
    make_folder()
    plain = peak_megabytes("train --steps 1", JOB)
    png = Path("pets/cat/0.png").read_bytes()
    text = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(b"a" * 7_000_000))
    Path("pets/cat/0.png").write_bytes(png[:33] + 100 * text + png[33:])
    assert peak_megabytes("train --steps 1", JOB) < plain + 100


def test_a_jpeg_of_thousands_of_scans_is_refused():
    make_folder()
    path = Path("pets/cat/scans.jpg")
    save_image(picture(), path, progressive=True)
    jpeg = path.read_bytes()
    first = jpeg.index(b"\xff\xda")
    second = jpeg.index(b"\xff\xc4", first)
    path.write_bytes(jpeg[:second] + 5000 * jpeg[first:second] + jpeg[second:])
    assert "scans" in refusal("train", JOB).split("is not a sound image")[1]
