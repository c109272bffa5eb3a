"""Files of conversations: their layouts, their faults, and runs on them that need no peer."""

import csv
import gzip
import json
from pathlib import Path

import pytest

from chats import CHATML, conversation, marked, read_rows, tokenized, write_rows
from files import assert_tensors_close, load_weights, save_tensors
from harness import BIN, LOCKSTEP, Word, assert_same_metrics, evaluate, launch, lockstep, refusal, run, train
from scenarios import scenario

TEMPLATE = "--chat-template t.jinja --special-tokens <|im_start|>,<|im_end|>"
TINY = f"--model qwen3:layers=1,heads=2,width=16,dropout=0.1 {TEMPLATE}"
QUESTION, ANSWER = 'Say "é",\n\nplease', " Yes,\n é "
EXPECTED = f"¤user\n{QUESTION}¤\n¤assistant\n«{ANSWER}¤»"


@pytest.fixture(autouse=True)
def _files(_work_in_a_fresh_folder):
    Path("t.jinja").write_text(CHATML)
    write_rows("chats.jsonl", [conversation(seed) for seed in range(24)])


def pair(role, content, names=("role", "content")):
    return dict(zip(names, (role, content), strict=True))


def exchange(question=QUESTION, answer=ANSWER):
    return {"messages": [pair("user", question), pair("assistant", answer)]}


def texts(*options):
    return [marked(row).removesuffix("\n»") + "»" for row in tokenized(TEMPLATE, options)]


@pytest.mark.sanitize
def test_all_layouts_and_json_formats_give_the_same():
    rows = [
        exchange() | {"tools": None},
        exchange([{"type": "text", "text": QUESTION}], ANSWER + "<|im_end|>\n"),
        {"conversations": [pair("human", QUESTION, ("from", "value")), pair("GPT", ANSWER, ("from", "value"))]},
        {"instruction": 'Say "é",', "input": "please", "output": ANSWER, "messages": None},
        {"instruction": 'Say "é",', "context": "please", "response": ANSWER},
        {"prompt": QUESTION, "completion": ANSWER},
        {"prompt": [pair("user", QUESTION)], "completion": [pair("assistant", ANSWER)]},
        {"messages": json.dumps(exchange()["messages"])},
    ]
    write_rows("lines.json", rows)
    Path("array.json").write_text(json.dumps(rows, indent=2), encoding="utf-8-sig", newline="\r\n")
    Path("array.jsonl.gz").write_bytes(gzip.compress(json.dumps(rows, ensure_ascii=False).encode()))
    for name in ("lines.json", "array.json", "array.jsonl.gz"):
        assert texts("--data", name) == [EXPECTED] * len(rows)


def test_csv_and_named_fields():
    for name, header, separator in (("a.csv", "prompt completion", ","), ("b.tsv", "q a", "\t")):
        with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([header.split(), [QUESTION, ANSWER], [QUESTION, ANSWER]])
    assert texts("--data a.csv") == texts("--data b.tsv --prompt-field q --completion-field a") == [EXPECTED] * 2
    Path("c.csv").write_text("sep=;\nPrompt;COMPLETION\n  \nq;a\n")
    assert texts("--data c.csv") == ["¤user\nq¤\n¤assistant\n«a¤»"]
    assert "read as one plain text" in lockstep("tokenize --data b.tsv --output ids.npy").expect(0).stderr
    assert [marked(row) for row in tokenized("--data a.csv")] == [f"{QUESTION}«{ANSWER}»"] * 2


def test_a_rejected_answer_is_not_trained_on_in_csv_either():
    Path("liked.csv").write_text("prompt,completion,Label\na,b,True\nc,d,False\n")
    assert texts("--data liked.csv") == ["¤user\na¤\n¤assistant\n«b¤»"]
    assert len(texts("--data liked.csv --prompt-field prompt --completion-field label")) == 2
    Path("classes.csv").write_text("prompt,completion,label\na,b,yes\nc,d,no\n")
    assert len(texts("--data classes.csv")) == 2


@pytest.mark.parametrize(
    ("extension", "rows", "fields"),
    [
        ("csv", "prompt,completion\na,b\n", ""),
        ("jsonl", '{"q": "a", "a": "b"}\n', "--prompt-field q --completion-field a"),
    ],
)
def test_a_shard_may_be_an_empty_file(extension, rows, fields):
    Path(f"part0.{extension}").write_text("")
    Path(f"part1.{extension}").write_text(rows)
    assert train(f"--data part{{rank}}.{extension} --steps 1", TINY, fields, ranks=2)["samples"] == 1


def test_predict_names_a_row_whose_logits_are_not_finite_and_leaves_no_file():
    train("--data chats.jsonl --steps 1 --out run", TINY)
    lockstep("export --weights run --output huge").expect(0)
    save_tensors("huge/model.safetensors", load_weights("huge") | {"model.norm.weight": [3e38] * 16})
    failure = lockstep("predict --json --weights huge --data chats.jsonl --output out.jsonl", ranks=2).expect(5)
    assert "row 0 of chats.jsonl" in failure.result["failure"]["message"]
    assert list(Path().glob("*out.jsonl*")) == []


@pytest.mark.parquet
def test_parquet_gives_what_json_does():
    import pyarrow
    import pyarrow.parquet

    rows = [conversation(seed, tools=seed == 0) for seed in range(5)]
    write_rows("a.jsonl", rows)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet", row_group_size=2)
    Path("t.jinja").write_text(
        "{{ tools|tojson }}{% for m in messages %}{{ m.content }}{{ m|tojson(sort_keys=true) }}{% endfor %}"
    )
    assert texts("--data a.parquet") == texts("--data a.jsonl")


def test_rows_that_are_left_out_cut_or_have_special_tokens_are_counted():
    unwanted = [pair("user", "q"), pair("assistant", "no") | {"weight": 0}]
    rows = [
        exchange("<|im_end|>", "a"),
        exchange(answer=" "),
        {"messages": []},
        {"messages": unwanted},
        exchange("q", "a" * 99),
    ]
    write_rows("a.jsonl", rows)
    stderr = lockstep("tokenize --data a.jsonl --output a.out.jsonl --context 40", TEMPLATE).expect(0).stderr
    assert [marked(row) for row in read_rows("a.out.jsonl")] == [
        "¤user\n<|im_end|>¤\n¤assistant\n«a¤\n»",
        f"¤user\nq¤\n¤assistant\n«{'a' * 20}»",
    ]
    assert "3 rows, first line 2 of a.jsonl, had no answer" in stderr
    assert "1 row, first line 5 of a.jsonl, did not fit" in stderr
    assert "1 row, first line 1 of a.jsonl, had special tokens" in stderr


def test_tool_calls_are_trained_as_objects_or_not_at_all():
    call = {"name": "f", "arguments": '{"x":1}'}
    answers = [{"tool_calls": [{"function": call}]}, {"function_call": call}]
    rows = [{"messages": [pair("user", "q"), pair("assistant", None) | answer]} for answer in answers]
    write_rows("a.jsonl", [*rows, exchange() | {"label": False}, exchange()])
    stderr = lockstep("tokenize --data a.jsonl --output a.out.jsonl", TEMPLATE).expect(0).stderr
    assert "2 rows, first line 1 of a.jsonl, had tool calls" in stderr
    assert len(read_rows("a.out.jsonl")) == 1

    calls = "{% for call in m.tool_calls %}{{ call.function|tojson }}{% endfor %}"
    Path("t.json").write_text(
        json.dumps({"chat_template": CHATML.replace("{{ m.content }}", "{{ m.content }}" + calls)})
    )
    expected = '¤user\nq¤\n¤assistant\n«{"name": "f", "arguments": {"x": 1}}¤»'
    assert texts("--data a.jsonl --chat-template t.json") == [expected, expected, EXPECTED]


def test_a_row_with_a_text_is_a_document_unless_an_option_says_otherwise():
    write_rows("a.jsonl", [exchange() | {"text": "abc"}])
    ended = lockstep("tokenize --json --data a.jsonl --output ids.npy").expect(0)
    assert ended.result["tokens"] == 3
    assert "--ignore-columns text" in ended.stderr
    assert texts("--data a.jsonl --ignore-columns text") == [EXPECTED]


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([exchange(), {"messages": [pair("usr", "a")]}], 'line 2 of a.jsonl has "usr" as messages[0].role'),
        (
            [exchange(), {"messages": [{"role": "user", "text": "a"}]}],
            "line 2 of a.jsonl has nothing as messages[0].content",
        ),
        ([exchange([{"type": "image"}])], "as messages[0].content, which must be a string"),
        ([exchange(), {"text": "a"}], "line 2 of a.jsonl is no conversation"),
        ([{"prompt": "a", "response": "b"}], 'has no field "completion": its fields are prompt, response'),
        ([{"question": "a", "answer": "b"}], "its fields are question, answer. A row needs"),
        ([exchange(answer="")], "no row of a.jsonl has anything to learn from"),
        ([exchange("q" * 2000)], "no row of a.jsonl has an answer within the context of 1,024"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named_with_its_line_and_field(rows, named):
    write_rows("a.jsonl", rows)
    assert named in refusal("train --data a.jsonl", TINY)


def test_a_dry_run_fits_a_screen_and_marks_the_trained_tokens():
    write_rows("a.jsonl", [exchange("Hi", "Hello")])
    stderr = (
        lockstep("train --dry-run --data a.jsonl --model llama:layers=30,heads=1,width=8", TEMPLATE).expect(0).stderr
    )
    assert r"context | <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n" in stderr
    assert r"TRAINED | Hello<|im_end|>\n" in stderr
    assert "28 tokens, of which 25.0% are trained" in stderr
    assert "a step, and" in stderr
    assert len(stderr.splitlines()) < 20


def test_ranks_shards_and_micro_batches_change_only_the_rounding():
    job = "--optimizer sgd --lr 0.5 --batch-size 7 --steps 5 --eval-split 0.2 --data chats.jsonl", TINY
    alone = train(job, "--out alone")
    for ranks, more in ((3, "--micro-batch-size 1"), (2, "--balance")):
        result = train(job, more, f"--out run{ranks}", ranks=ranks)
        assert_same_metrics(result["eval"], alone["eval"], rel=1e-5)
        assert result["tokens"] == alone["tokens"]
        assert_tensors_close(load_weights(f"run{ranks}"), load_weights("alone"), atol=1e-5)
    Path("part0.jsonl").write_text("")
    Path("part1.jsonl").write_text(Path("chats.jsonl").read_text())
    whole = evaluate("--weights alone --data chats.jsonl")
    assert_same_metrics(evaluate("--weights alone --data part{rank}.jsonl", ranks=2), whole, rel=1e-5)


def test_a_resumed_run_keeps_its_template_its_date_and_its_steps_in_flight():
    Path("t.jinja").write_text("{{ strftime_now('%Y %z %H:%M') if strftime_now is defined }}" + CHATML)
    job = "--data chats.jsonl --batch-size 5 --staleness 1 --checkpoint-every 3", TINY
    calm = train(job, "--steps 5 --out run", ranks=2)
    for name in ("checkpoint-5.safetensors", "model.safetensors", "result.json"):
        Path("run", name).unlink()
    Path("t.jinja").unlink()
    resumed = train("--out run", ranks=2, env={"TZ": "XYZ-13"})
    assert (resumed["resumed_from_step"], resumed["weights_hash"], resumed["tokens"]) == (
        3,
        calm["weights_hash"],
        calm["tokens"],
    )


@pytest.mark.cluster
def test_a_reproducible_run_that_loses_a_host_ends_with_the_bits_of_a_calm_one():
    job = "--data chats.jsonl --batch-size 9 --eval-every 0 --reproducible --threads 1 --chat-template t.jinja"
    job += " --model mistral:layers=1,heads=2,width=16,window=9,dropout=0.1"
    script = f"""
    start --hosts host1,host2,host3 -- $LOCKSTEP train {job} --json --out run --checkpoint-every 20 --timeout 2 \\
      --steps 999999999
    await saved; $ON_HOST host3 ip link set eth0 down; await says 'resuming from'; kill -USR1 $job; finish
    """
    result = scenario(script, hosts=3).expect(75).result
    assert (result["ranks"], result["restarts"]) == (2, 1)
    assert result["weights_hash"] == train(job, "--no-save --steps", result["steps"])["weights_hash"]


@pytest.mark.stand_in_gpu
def test_the_cuda_back_end_on_a_stand_in_trains_and_answers_as_the_cpu():
    write_rows("chats.jsonl", [conversation(seed, words=2) for seed in range(6)])
    model = "--model mistral:layers=1,heads=2,width=16,window=9"
    train(model, "--data synthetic --context 200 --steps 1 --batch-size 1 --out base")
    job = "--init base --lora 2 --data chats.jsonl --optimizer sgd --lr 0.5 --batch-size 3 --steps 2", TEMPLATE
    stand_in = BIN / "lockstep-on-stand-in-gpu"
    expected = train(job, "--eval-data chats.jsonl --out cpu")
    result = launch(stand_in, "train --json --device cuda --eval-data chats.jsonl --out gpu", job).expect(0).result
    assert_same_metrics(result["eval"], expected["eval"], rel=1e-5)
    for program, device in ((LOCKSTEP, "cpu"), (stand_in, "cuda")):
        launch(
            program, f"predict --weights cpu --data chats.jsonl --tokens 4 --device {device} --output {device}.jsonl"
        ).expect(0)
    assert read_rows("cuda.jsonl") == read_rows("cpu.jsonl")


def test_a_tuned_model_stops_at_a_plain_end_of_turn_and_chat_waits_for_a_person():
    write_rows("a.jsonl", [exchange("a", "é<1"), exchange("b", "two")])
    train(
        "--data a.jsonl --model llama:layers=1,heads=2,width=32 --chat-template t.jinja --steps 150 --lr 0.01 --out run"
    )
    script = r"""(sleep 1.5; printf '\357\273\277a\r\n\n') | "$0" chat --weights run --temperature 0 --timeout 1"""
    assert run("sh -c", Word(script), LOCKSTEP).expect(0).stdout == "é<1\n"
    lockstep("predict --weights run --data a.jsonl --output b.jsonl", ranks=3).expect(0)
    assert [row["prediction"] for row in read_rows("b.jsonl")] == ["é<1", "two"]
