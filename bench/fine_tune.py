"""Compares timm/resnet18.a1_in1k in lockstep and in PyTorch: its probabilities, and fine-tuning on a folder of images.

Needs a Python with PyTorch, safetensors, Pillow and Matplotlib. The images are some of Fashion-MNIST's.
"""

import argparse
import csv
import gzip
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file

from common import BIN, FASHION_MNIST, describe_machine, output_of, print_table, train
from twins import resnet

SIDE, BATCH, EPOCHS, RATE = 64, 64, 3, 1e-3


def write_folder(folder: Path, part: str, count: int) -> None:
    images = gzip.decompress(Path(FASHION_MNIST, f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress(Path(FASHION_MNIST, f"{part}-labels-idx1-ubyte.gz").read_bytes())
    for index, pixels in enumerate(np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)[:count]):
        path = folder / str(labels[8 + index]) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def prepare(paths: list[Path], hub: Path, side: int, scaled: int) -> torch.Tensor:
    """As timm's transforms would."""
    settings = json.loads((hub / "config.json").read_text())["pretrained_cfg"]
    images = []
    for path in paths:
        image = Image.open(path).convert("RGB")
        width, height = (length * scaled // min(image.size) for length in image.size)
        left, top = round((width - side) / 2), round((height - side) / 2)
        images.append(np.array(image.resize((width, height), Image.Resampling.BICUBIC))[top:, left:][:side, :side])
    return torch.tensor((np.array(images) / 255 - settings["mean"]) / settings["std"]).float().permute(0, 3, 1, 2)


def pretrained(hub: Path) -> torch.nn.Module:
    model = resnet(18, 3, 1000)
    model.load_state_dict(load_file(hub / "model.safetensors"), strict=True)
    return model


def largest_difference(hub: Path, work: Path) -> float:
    photo = Path(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    output_of(BIN / "lockstep", "predict", f"--weights={hub}", f"--data={photo}", f"--output={work}/photo.csv")
    (row,) = csv.DictReader((work / "photo.csv").read_text().splitlines())
    ours = torch.tensor([float(row[f"probability_{index}"]) for index in range(1000)])
    return float((ours - pretrained(hub).eval()(prepare([photo], hub, 224, 235)).detach().softmax(1)).abs().max())


def pytorch_accuracy(hub: Path, data: Path) -> float:
    def load(part: str) -> tuple[torch.Tensor, torch.Tensor]:
        paths = sorted(data.glob(f"{part}/*/*"))
        return prepare(paths, hub, SIDE, SIDE), torch.tensor([int(path.parent.name) for path in paths])

    torch.manual_seed(0)
    model = pretrained(hub)
    model.fc = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(512, 10))
    x, y = load("train")
    batches = [ids for _ in range(EPOCHS) for ids in torch.randperm(len(x)).split(BATCH)]
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for ids in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[ids]), y[ids]).backward()
        optimizer.step()
        schedule.step()
    x, y = load("val")
    with torch.no_grad():
        return float(torch.cat([model.eval()(part).argmax(1) for part in x.split(BATCH)]).eq(y).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="a folder with the model's config.json and model.safetensors")
    hub = parser.parse_args().hub
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        rows = [["Largest difference in a photo's probabilities", f"{largest_difference(hub, work):.1e}"]]
        write_folder(work / "data/train", "train", 3200)
        write_folder(work / "data/val", "t10k", 3000)
        recipe = f"--new-head --image-size={SIDE} --batch-size={BATCH} --epochs={EPOCHS} --lr={RATE} --schedule=cosine"
        start = time.perf_counter()
        ours = train(f"--init={hub}", f"--data={work}/data", "--eval-every=0", *recipe.split())["eval"]["accuracy"]
        middle = time.perf_counter()
        theirs = pytorch_accuracy(hub, work / "data")
        rows.append(["Fine-tuned by lockstep", f"{ours:.3f} in {middle - start:.0f} s"])
        rows.append(["Fine-tuned by PyTorch", f"{theirs:.3f} in {time.perf_counter() - middle:.0f} s"])
    print_table(["", "Measured"], rows)
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
