"""examples/unet.cpp, beside its twin. It and the guide to writing a model are built on an installed library."""

import runpy

import numpy as np
import pytest

from files import assert_tensors_close, load_weights
from guides import follow
from harness import BIN, ROOT, launch, run
from scenarios import scenario

pytestmark = pytest.mark.pytorch

FILES = "images.npy masks.npy"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake --install", BIN.parent, "--prefix", folder).expect(0)
    return folder


@pytest.fixture(scope="module")
def unet(prefix):
    run(
        "cmake -S",
        prefix / "share/doc/lockstep/examples",
        "-B",
        prefix / "build",
        env={"CMAKE_PREFIX_PATH": str(prefix)},
    ).expect(0)
    run("cmake --build", prefix / "build", "--target unet", limit_s=180).expect(0)
    return prefix / "build/unet"


def test_the_guide_works_as_it_is_written(prefix):
    follow("write-a-model.md", env={"CMAKE_PREFIX_PATH": str(prefix)})
    assert np.mean(np.load("probabilities.npy").argmax(1) == np.load("masks.npy")) > 0.9


def save_squares(count, side):
    """Each image has a dark and a bright square on noise."""
    rng = np.random.default_rng(0)
    masks = np.zeros((count, side, side), np.uint8)
    for mask in masks:
        for label in (1, 2):
            top, left = rng.integers(side - side // 3, size=2)
            mask[top : top + side // 3, left : left + side // 3] = label
    images = (np.array([0, -1, 1])[masks][:, None] + 0.3 * rng.normal(size=(count, 3, side, side))).astype(np.float32)
    np.save("images.npy", images)
    np.save("masks.npy", masks)
    return images, masks


def weights_of_twin(reference, count, side):
    """Saves its data and its starting weights, and trains it in float64."""
    twin = runpy.run_path(str(ROOT / "examples/pytorch/unet.py"))
    torch = twin["torch"]
    torch.manual_seed(0)
    model = twin["UNet"](3)
    reference.save(model, "start.safetensors")
    images, masks = save_squares(count, side)
    twin["train"](model.double(), torch.tensor(images).double(), torch.tensor(masks).long())
    return reference.weights(model)


@pytest.mark.parametrize("ranks", [None, 3])
def test_it_ends_with_the_weights_of_its_twin(unet, reference, ranks):
    expected = weights_of_twin(reference, 20, 16)
    launch(unet, FILES, "run start.safetensors", ranks=ranks).expect(0)
    assert_tensors_close(load_weights("run"), expected, atol=1e-4)


@pytest.mark.stand_in_gpu
def test_it_does_so_on_the_stand_in_for_a_gpu(reference):
    expected = weights_of_twin(reference, 10, 8)
    ended = launch(BIN / "unet-on-stand-in-gpu", FILES, "run start.safetensors", limit_s=120).expect(0)
    assert "CPU" not in ended.stderr.splitlines()[0]
    assert_tensors_close(load_weights("run"), expected, atol=1e-4)


@pytest.mark.cluster
def test_it_survives_a_lost_host(unet):
    """Its command line shows no --out. One host's rank is slowed until the first checkpoint, which comes after 5 s."""
    save_squares(400, 8)
    ended = scenario(
        f"""start --json --hosts host1,host2,host3 -- ./noted {unet} {FILES} run
        await grep -q 'batch:' log
        kill -STOP $(cat pid1); sleep 5; kill -CONT $(cat pid1); sleep 0.01
        until saved; do kill -STOP $(cat pid1); sleep 0.5; kill -CONT $(cat pid1); sleep 0.01; done
        $ON_HOST host2 ip link set eth0 down; kill -KILL $(cat pid1)
        finish""",
        hosts=3,
        env={"OMP_NUM_THREADS": "1"},
    )
    assert ended.code == 0, ended
    assert "restart 1, on 2 ranks" in ended.stderr
    assert "resuming from" in ended.stderr
    result = ended.result
    assert (result["ranks"], result["steps"]) == (2, 150)
    assert result["train_loss"] < 0.1
