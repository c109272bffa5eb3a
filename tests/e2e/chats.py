"""Seeded conversations, and what lockstep makes of them."""

import json
import random
from importlib.util import find_spec
from pathlib import Path

from harness import lockstep

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = ["the", "cat", "sat", "12", "é", "it's", '"so"', "<b>", "\n", "日本", " ", "🙂", "a\\b", "{{ x }}", "&"]
CITY = {"type": "string", "description": "Zürich, or <another>"}
PARAMETERS = {
    "type": "object",
    "properties": {"city": CITY, "days": {"type": "number", "description": "How many"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": 'It\'s "now"', "parameters": PARAMETERS}}]


def trl_templates():
    return Path(find_spec("trl").origin).parent / "chat_templates"


def conversation(seed, tools=False, words=6):
    draw = random.Random(seed)

    def message(role):
        return {"role": role, "content": " ".join([*draw.choices(WORDS, k=draw.randint(1, words)), "ok"])}

    messages = [message("system")] if seed % 2 else []
    for turn in range(1 + seed % 3):
        messages.append(message("user"))
        if tools and turn == 0:
            call = {"name": "weather", "arguments": {"days": draw.choice([2, 1.5, 1e-7]), "city": "Zürich"}}
            calls = [{"type": "function", "id": "call12345", "function": call}]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            messages.append(message("tool") | {"name": "weather", "tool_call_id": "call12345"})
        messages.append(message("assistant"))
    return {"messages": messages} | ({"tools": TOOLS} if tools else {})


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def tokenized(*options):
    lockstep("tokenize --output tokens.jsonl", options).expect(0)
    return read_rows("tokens.jsonl")


def marked(row):
    """The text of a sequence of bytes, with « and » round each run that is trained. Other tokens show as ¤."""
    text, was_trained = b"", False
    for token, label in zip(row["input_ids"], row["labels"], strict=True):
        text += {(False, True): "«", (True, False): "»"}.get((was_trained, label != -100), "").encode()
        text += bytes([token]) if token < 256 else "¤".encode()
        was_trained = label != -100
    return text.decode() + "»"


def expected_sequence(tokenizer, messages):
    """By transformers, for a template that keeps earlier turns: the ids, and the labels of the answers."""

    def length(count, prompts):
        return len(tokenizer.apply_chat_template(messages[:count], tokenize=False, add_generation_prompt=prompts))

    answers = [
        (length(i, True), length(i + 1, False)) for i, message in enumerate(messages) if message["role"] == "assistant"
    ]
    encoded = tokenizer.backend_tokenizer.encode(
        tokenizer.apply_chat_template(messages, tokenize=False), add_special_tokens=False
    )
    overlaps = [any(begin < last and first < end for first, last in answers) for begin, end in encoded.offsets]
    return encoded.ids, [token if is_trained else -100 for token, is_trained in zip(encoded.ids, overlaps, strict=True)]
