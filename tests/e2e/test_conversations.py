"""Training on conversations, and answering, against transformers and PEFT."""

import json
from pathlib import Path

import pytest

from chats import CHATML, conversation, expected_sequence, read_rows, write_rows
from files import assert_tensors_close, load_weights
from harness import LOCKSTEP, Word, as_options, evaluate, lockstep, run, train

pytestmark = pytest.mark.transformers

ADAMW = {"optimizer": "adamw", "lr": 0.003, "eps": 1e-5, "weight_decay": 0.1, "clip_norm": 1}
ROWS = [conversation(seed) for seed in range(14)]
JOB = "--data chats.jsonl --eval-data chats.jsonl --batch-size 5 --epochs 1 --no-shuffle", as_options(ADAMW)


def make_hub(hugging_face, name, has_template=True):
    write_rows("chats.jsonl", ROWS)
    tokenizer = hugging_face.make_tokenizer("qwen", "user assistant system the cat sat ok", size=280)
    tokenizer.add_special_tokens(["<|im_start|>"] if has_template else [])
    wrapped = hugging_face.transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|endoftext|>", chat_template=CHATML if has_template else None
    )
    wrapped.save_pretrained("hub")
    positions = {"n_positions" if name == "gpt2" else "max_position_embeddings": 512}
    return hugging_face.make_model(name, vocabulary=len(wrapped), **positions), wrapped


def score(hugging_face, model, sequences):
    """The mean loss of the answers' tokens, and their accuracy, a conversation at a time."""
    torch = hugging_face.torch
    logits = torch.cat([model(torch.tensor([ids])).logits[0, :-1] for ids, _ in sequences])
    labels = torch.tensor([label for _, own in sequences for label in own[1:]])
    return torch.nn.functional.cross_entropy(logits, labels), (logits.argmax(1) == labels)[labels >= 0].double().mean()


def tune(hugging_face, model, sequences):
    update = hugging_face.updater(list(model.parameters()), 3, **ADAMW)
    for first in range(0, len(sequences), 5):
        score(hugging_face, model, sequences[first : first + 5])[0].backward()
        update()
    return [pytest.approx(value.item(), rel=1e-5) for value in score(hugging_face, model, sequences)]


@pytest.mark.parametrize(
    "name", ["gpt2", "llama-3", "qwen2", pytest.param("qwen3", marks=pytest.mark.sanitize), "mistral"]
)
def test_random_models_train_as_in_transformers(hugging_face, name):
    model, tokenizer = make_hub(hugging_face, name)
    sequences = [expected_sequence(tokenizer, row["messages"]) for row in ROWS]
    expected = tune(hugging_face, model, sequences)
    for ranks, more in ((1, "--threads 2"), (2, "--micro-batch-size 1"), (3, "--activation-checkpointing on")):
        result = train("--init hub", JOB, more, f"--out run{ranks}", ranks=ranks)
        assert [result["eval"]["loss"], result["eval"]["accuracy"]] == expected
        assert result["tokens"] == sum(len(ids) for ids, _ in sequences)
        assert_tensors_close(load_weights(f"run{ranks}"), hugging_face.weights(model), atol=1e-4)
    assert score(hugging_face, hugging_face.load_model("run3"), sequences)[0].item() == expected[0]


@pytest.mark.peft
@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_an_adapter_learns_the_rows_of_a_new_template_s_tokens(hugging_face, name):
    import peft

    make_hub(hugging_face, name, has_template=False)
    Path("t.jinja").write_text(CHATML)
    job = "--init hub --lora 2 --chat-template t.jinja --special-tokens <|im_start|>", JOB
    train(job, "--lr 0 --out start")
    tokenizer = hugging_face.load_tokenizer("start")
    sequences = [expected_sequence(tokenizer, row["messages"]) for row in ROWS]
    model = peft.AutoPeftModelForCausalLM.from_pretrained("start", is_trainable=True).double()
    assert model.get_input_embeddings().token_adapter.token_indices["default"] == [1, len(tokenizer) - 1]
    expected = tune(hugging_face, model, sequences)

    assert train(job, "--out run", ranks=2)["eval"]["loss"] == expected[0]
    assert score(hugging_face, hugging_face.load_adapter("run"), sequences)[0].item() == expected[0]
    lockstep("export --weights run --output merged").expect(0)
    assert score(hugging_face, hugging_face.load_model("merged"), sequences)[0].item() == expected[0]
    assert hugging_face.load_tokenizer("merged").chat_template == CHATML
    assert json.loads(Path("merged/config.json").read_text())["eos_token_id"] == [0, 1]
    model.save_pretrained("theirs", save_embedding_layers=False)
    tokenizer.save_pretrained("theirs")
    assert evaluate("--weights theirs --data chats.jsonl")["loss"] == expected[0]


def test_an_adapter_learns_a_template_s_tokens_only_for_a_model_that_does_not_stop_at_them(hugging_face):
    make_hub(hugging_face, "qwen2")
    job = "train --init hub --lora 2 --data chats.jsonl --dry-run"
    assert "the rows of 2 new tokens" in lockstep(job).expect(0).stderr
    Path("hub/generation_config.json").write_text('{"eos_token_id": [0, 1]}')
    assert "new token" not in lockstep(job).expect(0).stderr


@pytest.mark.parametrize("name", ["gpt2", pytest.param("mistral", marks=pytest.mark.sanitize)])
def test_chat_and_predict_answer_as_transformers_does(hugging_face, name):
    model, tokenizer = make_hub(hugging_face, name)

    def answer(messages):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        ids = hugging_face.greedy_ids(model, prompt, 9)[len(prompt) :]
        return tokenizer.decode(ids[: next((i for i, token in enumerate(ids) if token < 2), None)]).removeprefix(" ")

    write_rows("prompts.jsonl", ROWS + ROWS[:5])
    lockstep(
        "predict --weights hub --data prompts.jsonl --output answers.jsonl --tokens 9",
        ranks=2 if name == "gpt2" else None,
    ).expect(0)
    expected = [row | {"prediction": answer(row["messages"][:-1])} for row in ROWS]
    assert read_rows("answers.jsonl") == expected + expected[:5]

    messages, lines = [{"role": "system", "content": "ok"}], ["the cat", "é" * 50, "sat " * 30]
    for line in lines:
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": answer(messages)})
    Path("lines").write_text("\n".join(lines))
    script = '"$0" chat --weights hub --system ok --tokens 9 --top-p 1e-9 --json <lines'
    assert run("sh -c", Word(script), LOCKSTEP).expect(0).result["answers"] == [m["content"] for m in messages[2::2]]
