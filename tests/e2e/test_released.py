"""What earlier releases stored, and what was written against them, still works. Only add to this file."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_tensors, load_weights, save_npy
from harness import BIN, ROOT, Word, evaluate, launch, lockstep, train

STORED = ROOT / "tests/version-1"
NEEDS = {"transparent": pytest.mark.images, "parquet-parts": pytest.mark.parquet}
KINDS = sorted(path.parent.name for path in STORED.glob("*/expected.json"))


def test_the_first_stored_run():
    shutil.copytree(STORED, "run")
    job = "--device cpu --data synthetic:rows=64,features=4 --model 5,layernorm,tanh,1 --normalize standard --lr 0.01"
    expected = json.loads(Path("run/expected.json").read_text())
    loss = evaluate("--weights run/model.safetensors --data synthetic:rows=64,features=4")["loss"]
    assert loss == pytest.approx(expected["eval_loss"], rel=1e-5)
    resumed = train(job, "--steps 20 --out run", ranks=2)
    assert resumed["resumed_from_step"] == 11
    assert resumed["train_loss"] == pytest.approx(expected["train_loss_after_20_steps"], rel=1e-4)


@pytest.fixture(params=[pytest.param(kind, marks=NEEDS.get(kind, [])) for kind in KINDS])
def stored(request):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_a_stored_model_predicts_as_it_did(stored):
    ranks = 2 if "{rank}" in stored["data"] else None
    if "text" in stored:
        written = lockstep("generate --weights . --prompt the --temperature 0.7 --tokens 12 --json").expect(0)
        assert written.result["text"] == stored["text"]
        assert evaluate("--weights .", stored["data"])["loss"] == pytest.approx(stored["model_loss"], rel=1e-5)
    else:
        lockstep("predict --weights model.safetensors --output now.npy", stored["data"], ranks=ranks).expect(0)
        np.testing.assert_allclose(np.load("now.npy"), np.load("predictions.npy"), rtol=1e-5, atol=1e-6)
    loss = evaluate("--weights checkpoint-7.safetensors", stored["data"], ranks=ranks)["loss"]
    assert loss == pytest.approx(stored["eval_loss"], rel=1e-5)


def test_a_stored_run_resumes_as_it_did(stored):
    """In two launches, so that what this release saves of an older run is tried too."""
    job = [stored["data"], stored["options"], "--out ."]
    assert train(job, "--steps 12", ranks=2)["resumed_from_step"] == 7
    result = train(job, "--steps 30", ranks=2)
    assert {name: result[name] for name in stored["resumed"]} == pytest.approx(stored["resumed"], rel=1e-4)
    assert_tensors_close(load_weights("."), load_tensors("resumed.safetensors"), rtol=1e-4, atol=1e-4)


def test_a_stored_run_resumes_with_its_own_releases_defaults(stored):
    shutil.rmtree("hub", ignore_errors=True)
    label = re.findall(r"--label-column \S+", stored["options"])  # Those checkpoints do not say how a table was read.
    train(stored["data"], label, "--out . --steps 30", ranks=2)
    assert_tensors_close(load_weights("."), load_tensors("resumed.safetensors"), rtol=1e-4, atol=1e-4)


@pytest.mark.parquet
def test_a_stored_language_model_is_evaluated_on_a_folders_test_split():
    import pyarrow.parquet

    Path("hub").mkdir()
    for split, text in {"train": "the cat sat on the mat. ", "test": "a dog ran off. "}.items():
        pyarrow.parquet.write_table(pyarrow.table({"text": [text * 9]}), f"hub/{split}-00000-of-00001.parquet")
    weights = ["--weights", STORED / "gpt2"]
    assert evaluate(weights, "--data hub") == evaluate(weights, "--data hub/test-00000-of-00001.parquet")


def test_a_program_on_every_public_name():
    launch(BIN / "released-api", ranks=2).expect(0)


def fields_of(value, path=""):
    """Such as eval.classes.name, for every value that is not null."""
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item, path)}
    if isinstance(value, dict):
        return {field for name, item in value.items() for field in fields_of(item, f"{path}.{name}".lstrip("."))}
    return set() if value is None else {path}


def assert_has(result, fields):
    assert set(fields.split()) - fields_of(result) == set()


JOB = "--json --timeout 1m --startup-timeout 90s --trace trace.json --config empty.toml"
HARDWARE = "--device cpu --precision fp32 --threads 1 --collective shm"
TABLE = "--data table.txt --format csv --label-column y --columns a,b,id --ignore-columns id --positive-class no"
MODEL = "--model 3,relu,1 --loss bce --normalize standard"


@pytest.fixture
def _files():
    Path("empty.toml").touch()
    rows = [f"{i},{i % 7},{'yes' if i % 2 else 'no'},{i % 2 + i / 50}\n" for i in range(40)]
    Path("table.txt").write_text("id,a,y,b\n" + "".join(rows))
    Path("rows.svm").write_text("0.5 1:1\n1.5 2:1\n2.25 1:1 2:1\n")


@pytest.mark.usefixtures("_files")
def test_every_option_and_field_of_train_eval_and_predict():
    options = "--optimizer sgd --lr 0.1 --momentum 0.5 --weight-decay 0.01 --clip-norm 1 --schedule cosine"
    options += " --warmup-steps 2 --batch-size 8 --epochs 3 --seed 1 --no-shuffle --reproducible --pieces 2"
    options += " --class-weight balanced --eval-split 0.25 --eval-every 2 --patience 9 --out run"
    options += " --checkpoint-every 4 --keep 2 --time-limit 1h --progress plain"
    result = train(JOB, HARDWARE, TABLE, MODEL, options)
    assert_has(result, "status exit_code ranks steps samples train_loss step_ms weights_hash best_step stopped_early")
    assert_has(result["phase_ms"], "batch forward backward reduce update wait")
    assert_has(result["eval"], "samples loss accuracy auc baseline_accuracy pr_auc positive_class")
    assert_has(result["eval"]["classes"], "name samples precision recall")
    assert {"failure", "straggler", "resumed_from_step"} <= result.keys()
    curves = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert_has(curves, "step time epoch loss learning_rate gradient_norm samples_per_second eval_loss eval_accuracy")
    assert_has(curves, "eval_auc eval_baseline_accuracy eval_pr_auc")
    assert json.loads(Path("run/result.json").read_text())["weights_hash"] == result["weights_hash"]

    weights = "run/model.safetensors"
    train(TABLE, "--dry-run --init", weights)
    assert evaluate(JOB, HARDWARE, TABLE, MODEL, "--weights", weights)["samples"] == 40
    lockstep("predict", JOB, HARDWARE, TABLE, MODEL, "--keep-columns id --output p.csv --weights", weights).expect(0)
    assert Path("p.csv").read_text().startswith("id,prediction,probability_no,probability_yes\n")

    sparse = "--data rows.svm --features 3 --optimizer ftrl --l1 0.1 --l2 0.1 --steps 2 --eval-data rows.svm"
    assert_has(train(sparse)["eval"], "rmse r2")
    arrays = save_npy(*classification(20))
    train(arrays, save_npy(*classification(9), "test", "eval-"), "--steps 1 --out arrays")
    assert evaluate(arrays, "--weights arrays/model.safetensors")["samples"] == 20


@pytest.mark.usefixtures("_files")
def test_every_option_and_field_of_the_other_commands():
    Path("hosts").write_text("localhost slots=1\n")
    launcher = ["--max-restarts 0 --min-ranks 1 --mpirun mpirun --mpirun-args", Word("--bind-to none")]
    result = (
        lockstep("run --ranks 1 --hostfile hosts", launcher, "-- train --json --steps 3 --lr 1e38").expect(5).result
    )
    assert_has(result, "restarts failure.kind failure.message failure.step failure.culprits.rank failure.culprits.host")
    assert (result["failures_survived"], "collective" in result["failure"]) == ([], True)
    examined = lockstep("run -n 1 --hosts localhost -- doctor", JOB).result
    assert "links" in examined
    assert_has(examined["findings"], "check level hosts message")

    long = "--minbytes 8 --maxbytes 16 --stepbytes 8 --stepfactor 1 --iters 1 --warmup_iters 1 --check 1 --op sum"
    long += " --datatype float --average 1 --buffers ordinary --min-busbw 0 --ngpus 1 --nthreads 1"
    for options in (long, "-b 8 -e 16 -i 8 -f 2 -n 1 -w 1 -c 1 -o max -d half -a 3 -g 1 -t 1"):
        result = launch(BIN / "lockstep-allreduce-bench", JOB, HARDWARE, options).expect(0).result
        assert_has(result, "avg_busbw rows.size rows.count rows.type rows.redop")
        for place in ("out_of_place", "in_place"):
            assert_has(result["rows"][0][place], "time_us algbw busbw wrong")
