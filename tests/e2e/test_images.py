"""Folders of image files, as people have them. Pillow says which pixels each holds."""

import csv
import json
import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from files import (
    description_of,
    load_weights,
    make_folder,
    picture,
    save_image,
    save_npy,
    save_tensors,
    with_stray_bytes,
)
from harness import evaluate, lockstep, refusal, train

pytestmark = pytest.mark.images

MODEL = "--model conv:4,relu,avgpool,auto"


def pillows_pixels(path, side, scaled=None, resample="BILINEAR"):
    """As torchvision's Resize(scaled) and CenterCrop(side) would leave them, channels first."""
    pillow = import_module("PIL.Image")
    image = import_module("PIL.ImageOps").exif_transpose(pillow.open(path))
    if image.mode in ("I", "I;16"):  # Pillow would clip it.
        image = pillow.fromarray((np.array(image) >> 8).astype(np.uint8))
    size = [length * (scaled or side) // min(image.size) for length in image.size]
    left, top = (round((length - side) / 2) for length in size)
    image = pillow.alpha_composite(pillow.new("RGBA", image.size, (128, 128, 128)), image.convert("RGBA"))
    image = image.convert("RGB").resize(size, getattr(pillow, resample))
    return np.array(image.crop((left, top, left + side, top + side))).transpose(2, 0, 1)


def predictions(*options, **settings):
    lockstep("predict --output out.csv", options, **settings).expect(0)
    return list(csv.DictReader(Path("out.csv").read_text().splitlines()))


def our_pixels(data, side, **settings):
    """By path, as a model that passes them on unchanged sees them."""
    size = 3 * side * side
    save_tensors("same.safetensors", {"1.weight": np.eye(size), "1.bias": np.zeros(size)})
    options = f"--weights same.safetensors --model flatten,{size} --loss mse --normalize none --image-size {side}"
    rows = predictions(options, "--data", data, **settings)
    return {row.pop("path"): np.array([*row.values()], float).reshape(3, side, side) for row in rows}


def turned(orientation):
    exif = import_module("PIL.Image").Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.sanitize
def test_every_kind_of_file_gives_pillows_pixels():
    image = picture(23, 31)
    see_through = image.copy()
    see_through.putalpha(picture(23, 31, 1).convert("L"))
    deep = np.array(image.convert("L")).astype(np.uint16) * 257
    for name, version, settings in [
        ("plain.png", image, {}),
        ("grey.png", image.convert("L"), {}),
        ("one-bit.png", image.convert("1"), {}),
        ("palette.png", image.convert("P"), {"transparency": 3}),
        ("alpha.png", see_through, {}),
        ("grey-alpha.png", see_through.convert("LA"), {}),
        ("16-bit.png", import_module("PIL.Image").fromarray(deep), {}),
        ("turned.png", image, {"exif": turned(6)}),
        ("small.PNG", picture(5, 3), {}),
        ("exact.png", picture(8, 8), {}),
        ("tall.JPG", picture(200, 37), {}),
        ("grey.jpeg", image.convert("L"), {}),
        ("cmyk.jpg", image.convert("CMYK"), {}),
        ("cmyk-subsampled.jpg", image.convert("CMYK"), {"subsampling": 2}),
        ("progressive.jpg", image, {"progressive": True}),
        ("lossy.webp", image, {}),
        ("alpha.webp", see_through, {"lossless": True}),
        ("turned.webp", image, {"exif": turned(6), "lossless": True}),
        ("plain.gif", image, {}),
        ("interlaced.gif", picture(40, 31), {"interlace": True}),
        ("see-through.gif", image.convert("P"), {"transparency": 3}),
        ("moving.gif", image, {"save_all": True, "append_images": [picture(23, 31, 2)]}),
        ("plain.bmp", image, {}),
        ("palette.bmp", image.convert("P"), {}),
        ("one-bit.bmp", image.convert("1"), {}),
        ("really-png.jpg", image, {"format": "PNG"}),
        ("deeper/Zürich, 1.jpg", image, {}),
        *((f"turned-{orientation}.jpg", image, {"exif": turned(orientation)}) for orientation in range(1, 9)),
    ]:
        save_image(version, f"all/{name}", **settings)
    Path("all/stray-bytes.jpg").write_bytes(with_stray_bytes(Path("all/tall.JPG").read_bytes()))
    png = Path("all/turned.png").read_bytes()
    exif = png[png.index(b"eXIf") - 4 : png.index(b"IDAT") - 4]
    Path("all/exif-last.png").write_bytes(png.replace(exif, b"")[:-12] + exif + png[-12:])
    paths = {str(path) for path in Path("all").rglob("*.*")}
    for stray in (".DS_Store", "._plain.png", "Thumbs.db", "notes.txt"):
        Path("all", stray).write_text("stray")
    pixels = our_pixels("all", 8, ranks=2)
    assert pixels.keys() == paths
    for path in paths:
        np.testing.assert_allclose(
            pixels[path],
            pillows_pixels(path, 8),
            atol=int("png" not in path.lower() or "alpha" in path),
            err_msg=path,
        )


def test_a_folder_trains_as_an_array_of_its_pixels_does():
    make_folder(count=11)
    paths = sorted(Path("pets").glob("*/*"))
    x, y = (
        np.array([pillows_pixels(path, 12) for path in paths]),
        [("cat", "dog", "fox").index(p.parent.name) for p in paths],
    )
    job = MODEL, "--batch-size 4 --epochs 2 --augment flip,crop:2 --reproducible"
    assert train(job, "--data pets", ranks=3)["weights_hash"] == train(job, save_npy(x, y))["weights_hash"]


def test_train_and_val_folders_and_predictions_with_paths():
    make_folder("pets/train")
    make_folder("pets/val", 4, ("fox", "cat"), size=20)
    result = train(MODEL, "--data pets --epochs 2 --out run", ranks=2)
    assert {entry["name"]: entry["samples"] for entry in result["eval"]["classes"]} == {"cat": 2, "dog": 0, "fox": 2}
    assert evaluate("--weights run --data pets/val")["loss"] == pytest.approx(result["eval"]["loss"])
    rows = predictions("--weights run --data pets/val")
    assert [row["path"] for row in rows] == sorted(map(str, Path("pets/val").glob("*/*")))
    right = [row["prediction"] == Path(row["path"]).parent.name for row in rows]
    assert np.mean(right) == result["eval"]["accuracy"]
    (alone,) = predictions("--weights run --data", rows[2]["path"])
    assert float(alone["probability_fox"]) == pytest.approx(float(rows[2]["probability_fox"]), rel=1e-5)
    make_folder("others", 2, ("cat", "yak"))
    assert "'yak', which is none of the model's" in refusal("eval --weights run --data others")


def test_numbered_folders_are_those_labels():
    make_folder("digits", 11, [str(label) for label in range(11)])
    pixels = np.array([pillows_pixels(f"digits/{label}/{label}.png", 12) for label in range(11)])
    train("--model flatten,auto --data digits --lr 0.01 --epochs 60 --out run")
    assert evaluate("--weights run", save_npy(pixels, np.arange(11)))["accuracy"] == 1
    Path("digits/0").rename("digits/11")
    train("--model flatten,auto --data digits --steps 1 --out named")
    assert "or their places from 0" in refusal("eval --weights named", save_npy(pixels, np.arange(11)))


def test_what_is_a_split_and_what_a_class():
    make_folder("vehicles", classes=("car", "test", "train"))
    assert train(MODEL, "--data vehicles --epochs 1")["samples"] == 6
    make_folder("contest/train")
    save_image(picture(), "contest/test/1.png")
    save_image(picture(), "contest/test/.ipynb_checkpoints/1.png")
    Path("contest/test/cat").mkdir()
    assert train(MODEL, "--data contest --epochs 1")["eval"] is None
    make_folder("archive/pets")
    assert "only the class 'pets'" in refusal("train", MODEL, "--data archive")


def test_a_damaged_image_takes_no_namesake_with_it():
    for camera in "ab":
        make_folder(f"{camera}/pets", count=60)
    whole = train("--data */pets/*/*.png --epochs 1", MODEL)["samples"]
    Path("a/pets/cat/0.png").write_bytes(b"\x89PNG")
    assert train("--data */pets/*/*.png --epochs 1", MODEL)["samples"] == whole - 1


def test_a_model_of_other_data_is_not_misapplied_in_silence():
    make_folder()
    data = save_npy(np.ones((6, 12, 12, 3), np.float32), np.arange(6) % 3)
    train(data, "--model auto --steps 1 --out flat")
    assert "in another order" in refusal("eval --weights flat --input-shape 3x12x12", data)
    train(data, MODEL, "--steps 1 --out floats")
    assert "--normalize bytes if it learnt" in refusal("predict --weights floats --data pets --output out.csv")
    assert "--normalize bytes if it learnt" in refusal("train --init floats --data pets")
    lockstep("predict --weights floats --data pets --output out.csv --normalize bytes").expect(0)


def test_mixed_sizes_are_scaled_and_said_so():
    make_folder()
    save_image(picture(30, 50), "pets/cat/large.jpg")
    save_image(picture(), "pets/cat/other.tiff")
    shown = lockstep("train", MODEL, "--data pets --steps 1").expect(0).stderr
    assert "scaled and cut to 12x12; --image-size" in shown
    assert "pets/cat/other.tiff" in shown


@pytest.mark.parametrize(
    ("training", "held_out"),
    [("train", "dev"), ("train", "eval"), ("seg_train", "seg_test"), ("seg_train/seg_train", "seg_test/seg_test")],
)
def test_splits_under_other_names(training, held_out):
    make_folder(f"pets/{training}")
    make_folder(f"pets/{held_out}", 4)
    result = train(MODEL, "--data pets --epochs 1")
    assert (result["samples"], result["eval"]["samples"]) == (6, 4)
    assert [entry["name"] for entry in result["eval"]["classes"]] == ["cat", "dog", "fox"]


def test_a_flat_val_folder_gives_way_to_test_and_a_doubtful_layout_is_refused():
    make_folder("pets/train")
    make_folder("pets/test", 4)
    save_image(picture(), "pets/val/1.png")
    ended = lockstep("train --json --epochs 1 --data pets", MODEL).expect(0)
    assert ended.result["eval"]["samples"] == 4
    assert "pets/val has no folders of classes" in ended.stderr
    make_folder("parts/first")
    make_folder("parts/second")
    assert "parts/first" in refusal("train --data parts", MODEL)


def test_no_class_vanishes_for_its_format():
    make_folder(classes=("cat", "dog"))
    save_image(picture(), "pets/fox/0.webp")
    train(MODEL, "--data pets --steps 1 --out run")
    assert description_of("run/model.safetensors")["outputs"] == 3
    save_image(picture(), "pets/yak/0.tiff")
    assert "yak" in refusal("train --data pets", MODEL)


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_that_are_only_in_the_alpha_channel_are_seen(ink):
    for name, stroke in (("across", np.s_[3, :]), ("down", np.s_[:, 3])):
        pixels = np.full((8, 8, 4), ink, np.uint8)
        pixels[..., 3] = 0
        pixels[..., 3][stroke] = 255
        save_image(import_module("PIL.Image").fromarray(pixels), f"strokes/{name}/0.png")
    assert train(MODEL, "--data strokes --eval-data strokes --epochs 100 --lr 0.05")["eval"]["accuracy"] == 1


def test_16_bit_images_with_small_values_are_not_black():
    for index, value in enumerate((20, 200, 30, 180)):
        deep = import_module("PIL.Image").fromarray(np.full((8, 8), value, np.uint16))
        save_image(deep, f"scans/{'bright' if value > 99 else 'dark'}/{index}.png")
    train(MODEL, "--data scans --epochs 100 --lr 0.05 --out run")
    assert evaluate("--weights run --data scans")["accuracy"] == 1
    # Alone, it has the range of the training set, and not its own.
    assert predictions("--weights run --data scans/dark/0.png")[0]["prediction"] == "dark"


def test_foreign_weights_need_the_order_of_numbered_folders():
    names = sorted(map(str, range(12)))
    for place, name in enumerate(names):
        pixels = np.zeros((2, 2, 3), np.uint8)
        pixels.flat[place] = 255
        save_image(import_module("PIL.Image").fromarray(pixels), f"digits/{name}/0.png")
    weight = np.eye(12).reshape(12, 2, 2, 3).transpose(0, 3, 1, 2).reshape(12, 12)
    save_tensors("foreign.safetensors", {"1.weight": weight, "1.bias": np.zeros(12)})
    job = "--weights foreign.safetensors --model flatten,12 --loss ce --image-size 2 --normalize bytes --data digits"
    assert "--class-order" in refusal("eval", job)
    assert evaluate(job, "--class-order alphabetical")["accuracy"] == 1


def test_a_set_larger_than_memory_trains():
    make_folder(count=3)
    pixel_bytes = 3 * 2000**2
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for index in range(2 * memory // pixel_bytes):
        Path(f"pets/cat/link-{index}.png").symlink_to("0.png")
    assert train("--model maxpool:100,auto --data pets --image-size 2000 --batch-size 2 --steps 2")["steps"] == 2


def test_augmentation_mirrors_and_shifts_by_seed_and_step():
    """One step of SGD from zero weights leaves the image that it saw in the weights."""
    x = np.arange(1, 31, dtype=np.float32).reshape(1, 1, 5, 6)
    save_tensors("zero.safetensors", {"1.weight": np.zeros((1, 30)), "1.bias": [0]})
    job = save_npy(x, np.ones(1, np.float32)), "--model flatten,1 --loss mse --init zero.safetensors --normalize none"
    padded = np.pad(x[0, 0], 1)
    shifts = [padded[down : down + 5, across : across + 6] for down in range(3) for across in range(3)]
    possible = [image.flatten().tolist() for image in shifts + [image[:, ::-1] for image in shifts]]
    seen = set()
    for seed in range(8):
        train(job, f"--optimizer sgd --lr 0.5 --steps 1 --augment flip,crop:1 --seed {seed} --out {seed}")
        seen.add(possible.index(load_weights(str(seed))["1.weight"][0].tolist()))
    assert len(seen) > 4
    assert min(seen) < len(shifts) <= max(seen)


@pytest.fixture
def hub_model(reference):
    """A folder as timm's on the Hugging Face hub. bench/fine_tune.py tries the real one."""
    model = reference.sequential("resnet18", 3, 32, 32, outputs=5).eval()
    Path("hub").mkdir()
    reference.save(model, "hub/model.safetensors")
    settings = {
        "input_size": [3, 32, 32],
        "interpolation": "bicubic",
        "crop_pct": 0.875,
        "mean": [0.4, 0.5, 0.6],
        "std": [5, 6, 7],
    }
    Path("hub/config.json").write_text(
        json.dumps({"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": settings})
    )
    return model


@pytest.mark.pytorch
def test_a_hub_folder_brings_its_model_and_its_preparation_of_images(reference, hub_model):
    make_folder(count=3, size=50)
    rows = predictions("--weights hub --data pets")
    x = np.array([pillows_pixels(row["path"], 32, 36, "BICUBIC") for row in rows]) / 255
    x = (x - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / np.reshape([5, 6, 7], (3, 1, 1))
    ours = [[float(row[f"probability_{index}"]) for index in range(5)] for row in rows]
    np.testing.assert_allclose(ours, reference.outputs(hub_model, x).softmax(1).detach(), atol=1e-4)

    assert predictions("--weights hub/model.safetensors --data pets") == rows
    assert "--new-head" in refusal("train --init hub --data pets")
    make_folder("numbered", classes=("0", "1"))
    assert "add --new-head" in lockstep("train --dry-run --init hub --data numbered").expect(0).stderr
    train("--init hub --data pets --new-head --freeze body --steps 2 --out run", ranks=2)
    tuned = reference.sequential("resnet18", 3, 32, 32, outputs=3)
    reference.load(tuned, "run/model.safetensors")
    assert (tuned.bn1.running_mean == hub_model.bn1.running_mean).all()
    assert description_of("run/model.safetensors")["mean"] == [0.4, 0.5, 0.6]

    config = Path("hub/config.json")
    config.write_text(config.read_text().replace("bicubic", "lanczos"))
    assert "interpolation 'lanczos'" in refusal("predict --output out.csv --weights hub --data pets")


@pytest.mark.timm
def test_timm_opens_a_tuned_folder_and_names_its_classes(hub_model):
    import timm
    import torch

    make_folder(size=50)
    train("--init hub --data pets --new-head --steps 2 --out run")
    rows = predictions("--weights run --data pets")
    model = timm.create_model("local-dir:run", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([prepare(import_module("PIL.Image").open(row["path"])) for row in rows])
    ours = [[float(row[f"probability_{name}"]) for name in model.pretrained_cfg["label_names"]] for row in rows]
    np.testing.assert_allclose(ours, model(x).softmax(1).detach(), atol=1e-4)

    names = ["fox", "cat", "dog"]
    timm.models._hub.save_for_hf(model, "theirs", {"label_names": names}, safe_serialization=True)
    theirs = predictions("--weights theirs --data pets")
    np.testing.assert_allclose([[float(row[f"probability_{name}"]) for name in names] for row in theirs], ours, 1e-4)
