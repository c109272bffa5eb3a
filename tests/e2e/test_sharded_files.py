"""Checkpoints in parts, and models in the hub's shards."""

import json
import shutil
from pathlib import Path

import pytest

from files import load_tensors
from harness import lockstep, refusal, train
from scenarios import scenario

DATA = "--data synthetic:tokens=900,vocabulary=50 --context 9"
JOB = f"{DATA} --model llama:layers=2,heads=2,width=32 --batch-size 7 --reproducible --threads 1"


def hash_of(weights):
    return lockstep("eval --json --weights", weights, DATA).expect(0).result["weights_hash"]


@pytest.mark.sanitize
def test_a_run_moves_between_rank_counts_and_shardings():
    job = JOB, "--eval-split 0.2 --eval-every 2 --patience 9 --freeze model.layers.0.mlp"
    whole = train(job, "--steps 8")
    first = train(job, "--steps 2 --out run --sharding full", ranks=3)
    assert hash_of("run/checkpoint-2.safetensors") == first["weights_hash"]
    train("--out run --steps 4 --sharding optimizer", ranks=2)
    train("--out run --steps 6 --sharding full --keep 2", ranks=2)
    assert train("--out run --steps 8", ranks=5)["weights_hash"] == whole["weights_hash"]
    assert sorted(path.name for path in Path("run").glob("*.parts")) == ["checkpoint-6.parts", "checkpoint-8.parts"]


@pytest.mark.parametrize("damage", ["lost", "flipped", "swapped"])
def test_a_checkpoint_with_a_bad_part_is_passed_over(damage):
    whole = train(JOB, "--steps 4 --out run --sharding full --checkpoint-every 2", ranks=2)
    part = Path("run/checkpoint-4.parts/2-of-2.safetensors")
    contents = bytearray(part.read_bytes())
    contents[-99] ^= 1
    part.write_bytes(contents)
    if damage == "lost":
        part.unlink()
    if damage == "swapped":
        shutil.copy("run/checkpoint-2.parts/2-of-2.safetensors", part)
    assert "2-of-2" in refusal("eval --weights run/checkpoint-4.safetensors", DATA)
    ended = lockstep("train --json --out run", ranks=3).expect(0)
    assert str(part) in ended.stderr
    assert (ended.result["resumed_from_step"], ended.result["weights_hash"]) == (2, whole["weights_hash"])
    assert len(list(part.parent.iterdir())) == 3
    for folder in Path("run").glob("*.parts"):
        shutil.rmtree(folder)
    assert "Resume on more of the run's hosts" in refusal("train --out run")


@pytest.mark.transformers
def test_a_large_model_is_saved_in_the_hubs_shards(hugging_face):
    train(JOB, "--steps 1 --out run")
    result = train("--steps 2 --out run --sharding full --max-shard-size 40K", ranks=2)
    lockstep("export --weights run/checkpoint-2.safetensors --output exported --max-shard-size 70K").expect(0)
    for folder in map(Path, ("run", "exported")):
        files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
        assert set(files.values()) == {path.name for path in folder.glob("model*.safetensors")}
        assert len(set(files.values())) > 1
        assert hash_of(folder) == result["weights_hash"]
        name = "model.layers.1.mlp.up_proj.weight"
        assert (
            hugging_face.weights(hugging_face.load_model(folder))[name] == load_tensors(folder / files[name])[name]
        ).all()
    assert "already finished" in lockstep("train --out run").expect(0).stderr
    train("--steps 3 --out run --max-shard-size 1G")
    assert [path.name for path in Path("run").glob("model*")] == ["model.safetensors"]


@pytest.mark.cluster
def test_a_job_outlives_a_host_and_its_disk():
    Path("disk").mkdir()
    job = f"./noted $LOCKSTEP train --json {JOB} --sharding full --out disk/run --checkpoint-every 5 --timeout 2"
    ended = scenario(
        f"""cd "$PWD"
        start --hosts host1,host2,host3 -- {job} --steps 999999999
        await test -e disk/run/checkpoint-10.safetensors
        $ON_HOST host2 "ip link set eth0 down; rm -r $PWD/disk/run"
        await grep -q "resuming from" log; kill -USR1 $job; finish""",
        hosts=3,
        env={"PRIVATE_DIRS": str(Path("disk").resolve())},
    )
    result = ended.expect(75).result
    assert (result["ranks"], result["restarts"]) == (2, 1)
    assert result["resumed_from_step"] >= 5
    assert result["weights_hash"] == train(JOB, "--steps", result["steps"])["weights_hash"]


@pytest.mark.cluster
def test_a_full_disk_that_all_share_ends_the_job_and_harms_no_checkpoint():
    job = (
        f"mpirun --oversubscribe -n 2 $LOCKSTEP train --json {JOB} --sharding full --out disk/run --checkpoint-every 5"
    )
    ended = scenario(
        f"""mkdir disk; mount -t tmpfs -o size=9m small disk
        {job} --steps 999999999 --keep 1 >first 2>log & job=$!
        await sh -c 'ls disk/run/checkpoint-*.safetensors >/dev/null 2>&1'
        while [ ! -e ended ]; do cat /dev/zero >>disk/other 2>/dev/null || true; done & filler=$!
        wait $job && exit 1; touch ended; wait $filler
        rm disk/other; {job} --steps 999999999 --time-limit 0.1"""
    )
    assert json.loads(Path("first").read_text())["failure"]["kind"] == "storage"
    assert ended.result["resumed_from_step"] > 0
    assert "damaged" not in ended.stderr
