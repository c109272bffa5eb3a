"""The GPU's transports without a GPU: on a back end that defers its work, and against a stand-in for NCCL."""

import json
import re
from pathlib import Path

import pytest

from files import assert_tensors_close, load_weights
from harness import BIN, LOCKSTEP, launch, lockstep, mpirun, run, run_each_rank, train

DEFERRED = [BIN / "deferred-train", "--json"]
STAND_INS = {"LD_LIBRARY_PATH": f"{BIN / 'stand-in-nccl'}:{BIN / 'stand-in-cuda'}"}
SMALL = "--data synthetic:rows=66 --threads 1"
# Two buckets. The last batch of an epoch has two rows, which leaves a third rank with none.
JOB = [
    "--data synthetic:rows=66,features=520,classes=5 --model 520,layernorm,gelu,dropout:0.2,520,tanh,5",
    "--optimizer sgd --lr 0.05 --clip-norm 0.5 --steps 7 --threads 1 --eval-data synthetic",
]


def with_faults(faults, *command):
    return ["env", [f"{name}={value}" for name, value in STAND_INS.items()], f"STAND_IN_NCCL=log,{faults}", command]


def endless(faults):
    return with_faults(faults, DEFERRED, SMALL, "--steps 100000000 --timeout 3 --startup-timeout 10")


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.sanitize)])
def test_deferred_work_gives_the_bits_of_immediate_work(ranks):
    expected = train(JOB, "--device cpu --collective mpi", ranks=ranks)
    ended = launch(DEFERRED, JOB, ranks=ranks, env={"STAND_IN_GPU": "0"}).expect(0)
    for field in ("weights_hash", "train_loss", "eval"):
        assert ended.result[field] == expected[field]
    assert "through MPI, staged through the host" in ended.stderr
    assert ended.stderr.count("ranks 0-1 share a GPU") + ended.stderr.count("ranks 0, 1 share a GPU") == ranks - 1


@pytest.mark.nccl
@pytest.mark.sanitize
def test_nccl_reduces_in_buckets_and_agrees_with_the_cpu():
    expected = train(JOB, "--device cpu --out cpu")
    ended = launch(with_faults("", DEFERRED, JOB, "--out run"), ranks=3).expect(0)
    assert "reducing through NCCL 2." in ended.stderr
    assert ended.result["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
    assert_tensors_close(load_weights("run"), load_weights("cpu"), atol=1e-5)
    assert len(re.findall(r"rank 0 reduces 27\d{4}\n", ended.stderr)) == 2 * 7
    assert "aborts" not in ended.stderr


@pytest.mark.nccl
def test_a_large_models_optimizer_is_sharded_over_nccl_and_its_checkpoint_is_whole():
    job = "--data synthetic:rows=66,features=1030,classes=5 --model 1030,gelu,1030,tanh,5 --clip-norm 0.5 --threads 1"
    job += " --lr 0.001 --eps 0.001 --schedule constant"
    train(job, "--device cpu --steps 6 --out cpu")
    ended = launch(with_faults("", DEFERRED, job, "--steps 3 --out run"), ranks=3).expect(0)
    for call in ("scatters", "gathers", "broadcasts"):
        assert ended.stderr.count(f"rank 0 {call}") >= 3
    train(job, "--device cpu --steps 6 --out run")
    assert_tensors_close(load_weights("run"), load_weights("cpu"), atol=1e-5)


@pytest.mark.nccl
def test_ranks_with_different_nccl_versions_keep_off_it():
    ended = run(mpirun(with_faults("", DEFERRED, SMALL), with_faults("older", DEFERRED, SMALL))).expect(0)
    assert "rank 1 has NCCL 2.19.3, and rank 0 has 2." in ended.stderr
    assert "staged through the host" in ended.stderr
    doctors = [with_faults(faults, "env -u CUDA_VISIBLE_DEVICES", LOCKSTEP, "doctor") for faults in ("", "older")]
    assert "the ranks have NCCL 2.19.3 and 2." in run(mpirun(*doctors)).expect(0).stderr


@pytest.mark.nccl
def test_the_nccl_that_hangs_is_used_only_on_request():
    job, fault = with_faults("2.26", DEFERRED, SMALL), "NCCL 2.26.2 can hang"
    assert f"gradients go through the host, which is slower, since {fault}" in launch(job, ranks=2).expect(0).stderr
    said = launch(job, "--collective nccl", ranks=2).expect(0).stderr
    assert f"warning: {fault}" in said
    assert "through NCCL 2.26.2" in said
    doctor = with_faults("2.26", "env -u CUDA_VISIBLE_DEVICES", LOCKSTEP, "doctor")
    assert fault in launch(doctor, ranks=2).expect(0).stderr


@pytest.mark.nccl
@pytest.mark.stand_in_gpu
def test_the_benchmark_puts_nothing_between_its_all_reduces():
    def launches(iterations):
        rank = with_faults(
            "", BIN / "allreduce-bench-on-stand-in-gpu", "--device cuda --collective nccl -b 8 -e 8 -n", iterations
        )
        run(mpirun(["env NCCL_HOSTID=a STAND_IN_GPU_REPORT=report.json", rank], ["env NCCL_HOSTID=b", rank])).expect(0)
        return json.loads(Path("report.json").read_text())["launches"]

    assert launches(2) == launches(50)


@pytest.mark.nccl
@pytest.mark.parametrize(("binding", "warnings"), [("per_task:1", 1), ("none", 0)])
def test_gpus_that_slurm_hides_from_each_other_get_a_warning(binding, warnings):
    job = with_faults("", f"env SLURM_GPUS_PER_TASK=1 SLURM_GPU_BIND={binding}", DEFERRED, SMALL)
    assert launch(job, ranks=2).expect(0).stderr.count("--gpus-per-task hides") == warnings


def test_the_doctor_tells_mig_instances_from_a_shared_gpu():
    doctor = with_faults("", "env -u CUDA_VISIBLE_DEVICES STAND_IN_CUDA_MIG=1", LOCKSTEP, "doctor")
    assert "2 ranks see 3 MIG instances of 1 GPU" in launch(doctor, ranks=2).expect(0).stderr


@pytest.mark.nccl
def test_a_nan_is_traced_while_reductions_are_in_flight():
    ended = launch(with_faults("", DEFERRED, SMALL, "--optimizer sgd --lr 1e30"), ranks=2).expect(5)
    assert "began in step 2" in ended.result["failure"]["message"]


@pytest.mark.nccl
def test_ranks_that_share_a_gpu_get_nccl_only_with_their_own_host_ids():
    job = with_faults("", "env STAND_IN_GPU=0", DEFERRED, SMALL, "--collective nccl")
    assert "share a GPU" in launch(job, ranks=2).expect(2).result["failure"]["message"]
    assert "through NCCL" in run(mpirun(["env NCCL_HOSTID=a", job], ["env NCCL_HOSTID=b", job])).expect(0).stderr


@pytest.mark.nccl
def test_a_rank_with_a_useless_nccl_is_named_and_the_job_trains():
    Path("libnccl.so.2").symlink_to(BIN / "stand-in-cuda/libcuda.so.1")
    ended = run(mpirun(with_faults("", DEFERRED, SMALL), [f"env LD_LIBRARY_PATH={Path.cwd()}", DEFERRED, SMALL]))
    assert "rank 1 cannot load NCCL: libnccl.so.2 has no nccl" in ended.expect(0).stderr
    assert "staged through the host" in ended.stderr


def test_impossible_pairings_are_refused():
    assert "--collective nccl is for --device cuda" in lockstep("train --device cpu --collective nccl").expect(2).stderr
    assert "--collective shm is for the CPU" in launch(DEFERRED, "--collective shm").expect(2).stderr


@pytest.mark.nccl
@pytest.mark.cluster
def test_a_rank_frozen_inside_a_reduction_is_named():
    ended = run(mpirun(endless(""), endless("freeze")), hosts=1).expect(3)
    failure = ended.result["failure"]
    assert (failure["kind"], failure["collective"]) == ("silent", "all-reduce of the gradients")
    assert [culprit["rank"] for culprit in failure["culprits"]] == [1]
    assert "rank 0 aborts" in ended.stderr
    assert "broken rule" not in ended.stderr


@pytest.mark.nccl
@pytest.mark.parametrize(
    ("faults", "code", "says"),
    [
        pytest.param("error", 1, "ncclAllReduce failed: remote error: the link went down", marks=pytest.mark.sanitize),
        ("error,hang-abort", 1, "the link went down"),
        ("stick", 3, "an all-reduce with a known answer"),
        ("never-join", 3, "joining NCCL's communicator"),
    ],
)
def test_a_fault_aborts_the_communicator_and_ends_every_rank(faults, code, says):
    ended, codes = run_each_rank(endless(""), endless(faults))
    assert codes == [code, code], ended
    assert says in ended.stderr
    assert ended.stderr.count(" aborts\n") == 2
    assert "broken rule" not in ended.stderr


@pytest.mark.nccl
@pytest.mark.parametrize(
    ("faults", "code", "says"),
    [
        ("", 0, "came out right, over P2P/CUMEM"),
        ("stick-p2p", 3, "NCCL_P2P_DISABLE=1 cures it, over SHM/direct"),
        ("stick", 3, "NCCL_P2P_DISABLE=1 does not cure it"),
        ("late-error", 1, "the link went down"),
    ],
)
def test_the_doctor_tries_nccl(faults, code, says):
    doctor = with_faults(faults, LOCKSTEP, "doctor --json --timeout 1.5")
    ended = launch(doctor, ranks=2, env={"CUDA_VISIBLE_DEVICES": None}).expect(code)
    (finding,) = (finding for finding in ended.result["findings"] if finding["check"] == "nccl")
    assert says in finding["message"]
