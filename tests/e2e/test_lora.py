"""Adapters and other frozen weights through restarts, hosts and files, and what they cost."""

import json
import shutil
from pathlib import Path

import pytest

from files import assert_tensors_close, load_tensors, load_weights, metadata_of, save_in_bf16, split_safetensors
from harness import BIN, LOCKSTEP, Word, evaluate, launch, lockstep, mpirun, peak_megabytes, refusal, run, train
from scenarios import scenario

DATA = "--data synthetic:tokens=600,vocabulary=50 --context 9"
LORA = f"{DATA} --init base --lora 4 --lora-dropout 0.1 --batch-size 7 --lr 0.01"
ADAPTER = "adapter_model.safetensors"


def make_base(model="gpt2:layers=2,heads=2,width=32,dropout=0.1", folder="base", seed=0):
    """A folder as the hub has them, in bf16."""
    train(DATA, f"--model {model} --steps 1 --optimizer sgd --seed {seed} --out whole")
    Path(folder).mkdir()
    shutil.copy("whole/config.json", folder)
    save_in_bf16("whole/model.safetensors", Path(folder, "model.safetensors"))
    shutil.rmtree("whole")


@pytest.mark.sanitize
def test_ranks_restarts_and_checkpointing_change_no_bit_of_a_reproducible_run():
    make_base()
    whole = train(LORA, "--reproducible --steps 8")
    train(LORA, "--reproducible --steps 3 --out run --activation-checkpointing on", ranks=2)
    resumed = train("--out run --steps 8 --balance", ranks=3)
    assert (resumed["resumed_from_step"], resumed["weights_hash"]) == (3, whole["weights_hash"])
    for weights in ("run", "run/checkpoint-8.safetensors", f"run/{ADAPTER}"):
        assert lockstep("eval --json --weights", weights, DATA).result["weights_hash"] == whole["weights_hash"]
    assert not {"config.json", "model.safetensors"} & {path.name for path in Path("run").iterdir()}


@pytest.mark.parametrize(
    "job",
    [
        f"{DATA} --model llama:layers=3,heads=2,width=32,dropout=0.1",
        "--data synthetic:rows=12,shape=3x33x33,classes=3 --model resnet18 --norm-group 2 --batch-size 6",
    ],
    ids=["llama", "resnet"],
)
def test_activation_checkpointing_changes_no_bit(job):
    on, off = (train(job, "--steps 2 --activation-checkpointing", choice, ranks=2) for choice in ("on", "off"))
    assert (on["weights_hash"], on["train_loss"]) == (off["weights_hash"], off["train_loss"])


def test_activations_are_checkpointed_only_where_one_sample_would_not_fit():
    model = "--model llama:layers=120,heads=1,width=64"
    job = LOCKSTEP, "train --dry-run --threads 1 --batch-size 1 --data synthetic:tokens=40000", model
    limited = "sh -c", Word('ulimit -v 3000000; exec "$@"'), "sh"
    assert "checkpointing" not in run(job, "--context 64").expect(0).stderr
    assert "activation checkpointing" in run(limited, job, "--context 8192").expect(0).stderr
    assert "not enough memory" in run(limited, job, "--context 8192 --activation-checkpointing off").expect(2).stderr


def test_an_adapter_leaves_the_models_own_dropout_as_it_was():
    make_base()
    first_step = f"{DATA} --init base --steps 1"
    assert train(first_step, "--lora 2")["train_loss"] == pytest.approx(train(first_step)["train_loss"], rel=1e-6)


def test_the_defaults_and_the_size_of_a_checkpoint():
    make_base("llama:layers=2,heads=2,width=256")
    train(DATA, "--init base --lora 16 --steps 1 --out run")
    config = json.loads(Path("run/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["lora_dropout"], len(config["target_modules"])) == (16, 32, 0, 7)
    assert config["base_model_name_or_path"] == str(Path("base").resolve())
    assert json.loads(Path("run/metrics.jsonl").read_text())["learning_rate"] == 2e-4
    assert Path("run/checkpoint-1.safetensors").stat().st_size < 3.1 * Path("run", ADAPTER).stat().st_size


def test_a_stopped_run_leaves_its_newest_adapter_for_peft():
    make_base()
    train(LORA, "--init base/model.safetensors --steps 2 --out run")
    steps = lockstep("train --json --out run --steps 1000000 --time-limit 0.01").expect(75).result["steps"]
    adapter, checkpoint = load_tensors(f"run/{ADAPTER}"), load_tensors(f"run/checkpoint-{steps}.safetensors")
    assert steps > 2
    assert_tensors_close(adapter, {name: checkpoint[name] for name in adapter})
    assert json.loads(Path("run/adapter_config.json").read_text())["base_model_name_or_path"].endswith("/base")


def test_a_base_may_move_but_not_change():
    make_base()
    make_base(folder="other", seed=1)
    make_base("gpt2:layers=1,heads=2,width=32", "shallow")
    train(LORA, "--steps 2 --out run")
    scored = evaluate("--weights run", DATA)
    Path("base").rename("moved")
    for command in (f"eval --weights run {DATA}", "train --out run --steps 4", "export --weights run --output out"):
        assert "give the folder of that model as --base" in refusal(command)
        assert "not the base that the adapter was trained on" in refusal(command, "--base other")
        assert "it has layers=1, and the adapted model has layers=2" in refusal(command, "--base shallow")
    assert evaluate("--weights run --base moved", DATA) == scored
    assert train("--out run --steps 3 --init moved")["resumed_from_step"] == 2
    assert train("--out run --steps 4")["resumed_from_step"] == 3

    assert 'init = "base"' in Path("run/config.toml").read_text().replace("'", '"')

    continued = train(DATA, "--init run --steps 1 --lr 0 --out again")
    assert continued["weights_hash"] == train("--out run --steps 4")["weights_hash"]


def test_refusals_name_their_cause_and_lose_nothing():
    make_base()
    train(LORA, "--steps 2 --out run")
    train("--steps 1 --out dense")
    shutil.copytree("run", "bare", ignore=shutil.ignore_patterns("checkpoint-*", ".*"))
    train(DATA, "--init base --steps 2 --out tuned")
    lockstep("train --out tuned --steps 1000000 --time-limit 0.01").expect(75)
    before = {path: path.read_bytes() for path in Path().rglob("*.safetensors")}
    for command, words in (
        ("train --lora 4", "--lora needs --init"),
        ("train --out tuned --lora 4", "has no adapter"),
        (f"train {LORA} --init tuned", "is a checkpoint"),
        (f"train {LORA} --model gpt2:heads=4", "cannot change that setting"),
        (f"train {DATA} --init run --tokenizer bytes", "cannot gain one"),
        ("train --init dense --lora 4", "for transformers"),
        (f"train {LORA} --lora 0", "from 1 to 4096"),
        (f"train {LORA} --lora-dropout 1", "below 1"),
        (f"train {LORA} --lora-targets c_atn", "which are c_attn, c_fc, c_proj"),
        (f"train {LORA} --lora-targets lm_head", "the head cannot be adapted"),
        (f"train {LORA} --freeze body", "leave out --freeze"),
        (f"train {LORA} --out base", "holds model.safetensors"),
        (f"train {LORA} --out bare", f"holds {ADAPTER}"),
        (f"train {DATA} --init base --lora-alpha 4", "need --lora"),
        (f"train {DATA} --init run --lora 8", "has the rank 4 and the alpha 8"),
        ("train --out run --steps 3 --lora-targets c_fc", "--lora-targets was c_attn,c_fc,c_proj and is now c_fc"),
        (f"eval {DATA} --weights base --base base", "--base is for an adapter"),
        ("export --weights run --output base", "not an empty folder"),
    ):
        assert words in refusal(command), command
    assert before == {path: path.read_bytes() for path in Path().rglob("*.safetensors")}


@pytest.mark.sanitize
def test_frozen_tensors_keep_their_type_in_a_checkpoint_and_have_no_state():
    make_base()
    job = f"{DATA} --init base --freeze transformer.wte,transformer.h.0,transformer.h.1.mlp.c_fc.weight --lr 0.01"
    whole = train(job, "--steps 5", ranks=2)
    train(job, "--steps 2 --out run", ranks=2)
    lockstep("export --weights base --output wide").expect(0)
    shutil.rmtree("base")
    assert train("--out run --steps 5", ranks=2)["weights_hash"] == whole["weights_hash"]
    checkpoint = "run/checkpoint-5.safetensors"
    header = split_safetensors(checkpoint)[0]
    assert json.loads(metadata_of(checkpoint)["lockstep.checkpoint"])["version"] == 2
    assert header["transformer.wte.weight"]["dtype"] == "BF16"
    assert not [name for name in header if name.startswith("lockstep.") and ".h.0." in name]
    start, end = load_weights("wide"), load_weights("run")
    assert (start["transformer.h.1.mlp.c_fc.weight"] == end["transformer.h.1.mlp.c_fc.weight"]).all()
    assert (start["transformer.h.1.mlp.c_fc.bias"] != end["transformer.h.1.mlp.c_fc.bias"]).any()


def test_a_base_in_bf16_takes_its_own_size_in_memory():
    make_base("llama:layers=3,heads=8,width=1024")
    megabytes = Path("base/model.safetensors").stat().st_size / 2**20
    bare = peak_megabytes("train --steps 1 --threads 1")
    for command in (
        f"train {DATA} --init base --lora 1 --steps 1 --batch-size 1",
        "generate --weights base --prompt ! --tokens 1",
    ):
        assert megabytes < peak_megabytes(command, "--threads 1") - bare + 5 < 1.6 * megabytes


@pytest.mark.cluster
def test_a_base_on_one_host_alone_reaches_all_and_needs_no_room_in_dev_shm():
    make_base("llama:layers=3,heads=4,width=768")
    base_bytes = Path("base/model.safetensors").stat().st_size
    train(LORA, "--steps 3 --optimizer sgd --out one")
    private = Path("private").resolve()
    private.mkdir()
    command = LOCKSTEP, "train", LORA, "--init", private / "base", "--steps 3 --optimizer sgd --out run"
    ended = run(
        "sh -c",
        Word('cp -r base "$0" && exec "$@"'),
        private,
        mpirun(*[command] * 4, on=["host1", "host1", "host2", "host2"]),
        hosts=2,
        env={"PRIVATE_DIRS": str(private), "SHM_SIZE": str(base_bytes // 2)},
    ).expect(0)
    assert "its own copy" not in ended.stderr
    assert_tensors_close(load_tensors(f"run/{ADAPTER}"), load_tensors(f"one/{ADAPTER}"), atol=1e-6)


@pytest.mark.cluster
def test_the_ranks_of_a_host_share_one_base_and_a_kill_loses_neither_work_nor_memory():
    make_base()
    job = f"{LORA} --reproducible --eval-every 0"
    ended = scenario(
        f"""ours() {{ for pid in "$@"; do grep SYSV /proc/$pid/maps | cut -d ' ' -f 2,5; done; }}
        start -n 2 -- ./noted $LOCKSTEP train --json {job} --steps 999999999 --out run --checkpoint-every 50
        await saved; ours $(cat pid0 pid1) >segments
        kill -KILL $(cat pid0); await says 'resuming from'; kill -USR1 $job; finish; await gone
        awk '{{ print $2 }}' /proc/sysvipc/shm >left"""
    )
    result = ended.expect(75).result
    assert (result["restarts"], result["weights_hash"]) == (1, train(job, "--steps", result["steps"])["weights_hash"])
    (writer, segment), reader = (line.split() for line in Path("segments").read_text().splitlines())
    assert (writer, reader) == ("rw-s", ["r--s", segment])
    assert segment not in Path("left").read_text().split()


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16-mixed", 1e-2)])
def test_the_cuda_back_end_on_a_stand_in_trains_an_adapter_as_the_cpu(precision, tolerance):
    make_base()
    job = f"{LORA} --optimizer sgd --lr 0.3 --steps 5"
    train(job, "--out cpu")
    on_gpu = BIN / "lockstep-on-stand-in-gpu", "train --json --device cuda --precision", precision, job
    plain = launch(on_gpu, "--out gpu", ranks=2).expect(0).result
    assert_tensors_close(load_tensors(f"gpu/{ADAPTER}"), load_tensors(f"cpu/{ADAPTER}"), atol=tolerance)
    assert launch(on_gpu, "--activation-checkpointing on", ranks=2).result["weights_hash"] == plain["weights_hash"]


def test_an_export_says_when_rounding_undoes_the_adapter():
    train("--model llama:layers=1,heads=1,width=16 --data synthetic --context 8 --steps 1 --out fp32")
    lockstep("export --weights fp32 --output rounded --dtype bf16").expect(0)
    train("--init rounded --lora 2 --data synthetic --steps 1 --lr 1e-5 --out run")
    assert "rounding to bf16 undoes" in lockstep("export --weights run --output a --dtype bf16").expect(0).stderr
    assert "warning: rounding" not in lockstep("export --weights run --output b").expect(0).stderr
