"""Chat templates against Jinja and transformers: the text, the trained tokens, and the limits."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from chats import CHATML, conversation, expected_sequence, marked, tokenized, trl_templates, write_rows
from harness import BIN, lockstep, refusal

REQUIRED = [
    "smollm2",
    "tinyllama",
    "llama3",
    "llama3_1",
    "llama3_2",
    "qwen2_5",
    "qwen3",
    "mistral",
    "mistral_7b_v0_3",
    "gemma3",
    "phi3",
]
NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TURNS = [
    {"role": role, "content": text} for role, text in zip(["system", *["user", "assistant"] * 2], "SQAqa", strict=True)
]


def render(requests):
    """For each pair of a template and a list of its variables, a list of {"text": ...} or {"refusal": ...}."""
    lines = "".join(json.dumps({"template": template, "variables": sets}) + "\n" for template, sets in requests)
    done = subprocess.run([BIN / "render-templates"], input=lines.encode(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def by_jinja(template, variables):
    """None if it fails there. The date is that of render-templates."""
    from datetime import datetime

    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        return _compile_jinja_template(template).render(variables, strftime_now=datetime(1970, 1, 1).strftime)
    except Exception:
        return None


def use_template(text):
    Path("t.jinja").write_text(text)
    return "--chat-template t.jinja"


def bytes_with_named_tokens(template):
    """A folder for --tokenizer."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    printing = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
    others = [byte for byte in range(256) if byte not in printing]
    vocabulary = {chr(byte): byte for byte in printing} | {chr(256 + i): byte for i, byte in enumerate(others)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.save("tokenizer.json")
    Path("tokenizer_config.json").write_text(json.dumps(NAMED_TOKENS | {"chat_template": template}))
    return "--tokenizer ."


@pytest.mark.trl
def test_trl_s_templates_render_as_in_jinja_or_are_refused():
    rows = [conversation(seed, tools=seed > 3) for seed in range(7)]
    sets = [{"tools": None, "documents": None, "add_generation_prompt": False} | NAMED_TOKENS | row for row in rows]
    sets += [one | {"messages": one["messages"][:-1], "add_generation_prompt": True} for one in sets]
    templates = {path.stem: path.read_text() for path in sorted(trl_templates().glob("*.jinja"))}
    whole = 0
    for (name, template), results in zip(templates.items(), render((t, sets) for t in templates.values()), strict=True):
        expected = [by_jinja(template, variables) for variables in sets]
        for result, text in zip(results, expected, strict=True):
            assert result.get("text") == text or ("refusal" in result and name not in REQUIRED), (name, result)
        whole += [result.get("text") for result in results] == expected
    assert whole > 0.85 * len(templates)


@pytest.mark.trl
@pytest.mark.parametrize("name", REQUIRED)
def test_the_text_is_that_of_apply_chat_template(hugging_face, name):
    template = (trl_templates() / f"{name}.jinja").read_text()
    rows = [conversation(seed, tools=seed > 5 and "tool_calls" in template) for seed in range(12)]
    write_rows("chats.jsonl", rows)
    ours = tokenized("--data chats.jsonl --loss-on all", bytes_with_named_tokens(template))
    theirs = hugging_face.transformers.PreTrainedTokenizerFast.from_pretrained(".")
    expected = [theirs.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False) for row in rows]
    assert [bytes(row["input_ids"]).decode() for row in ours] == expected


@pytest.mark.trl
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mistral", ["<s> [INST] S\n\nQ [/INST]« A</s>» [INST] q [/INST]« a</s>»"]),
        (
            "mistral_7b_v0_3",
            ["<s>[INST] S\n\nQ[/INST]« A</s>»", "<s>[INST] Q[/INST] A</s>[INST] S\n\nq[/INST]« a</s>»"],
        ),
        (
            "qwen3",
            [
                "(system\nS)\n(user\nQ)\n(assistant\n«<think>\n\n</think>\n\nA)\n»",
                "(system\nS)\n(user\nQ)\n(assistant\nA)\n(user\nq)\n(assistant\n«<think>\n\n</think>\n\na)\n»",
            ],
        ),
        (
            "qwen3_training",
            [
                "(system\nS)\n(user\nQ)\n(assistant\n«<think>\n\n</think>\n\nA)\n»"
                "(user\nq)\n(assistant\n«<think>\n\n</think>\n\na)\n»"
            ],
        ),
    ],
)
def test_each_answer_is_trained_after_the_text_that_it_follows_in_use(name, expected):
    write_rows("chats.jsonl", [{"messages": TURNS}])
    rows = tokenized("--data chats.jsonl", bytes_with_named_tokens((trl_templates() / f"{name}.jinja").read_text()))
    assert [marked(row).replace("<|im_start|>", "(").replace("<|im_end|>", ")") for row in rows] == expected


@pytest.mark.transformers
@pytest.mark.parametrize("kind", ["gpt2", "qwen", "llama-2", "mistral", "words"])
def test_a_token_is_trained_if_it_overlaps_an_answer(hugging_face, kind):
    template = "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}<|im_end|>{% endfor %}"
    template += "{{ 'a: ' * add_generation_prompt }}"
    rows = [conversation(seed) for seed in range(20)]
    write_rows("chats.jsonl", rows)
    hugging_face.make_tokenizer(kind, "a: the cat sat ok u: 12 ok s: it's " * 9)
    theirs = hugging_face.transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", chat_template=template)
    ours = tokenized("--data chats.jsonl --tokenizer tokenizer.json", use_template(template))
    assert [(row["input_ids"], row["labels"]) for row in ours] == [
        expected_sequence(theirs, row["messages"]) for row in rows
    ]


def random_expression(draw, depth):
    def inner():
        return random_expression(draw, depth - 1)

    if depth == 0:
        return draw.choice(
            ["0", "2", "-1", "2.5", "none", "true", "''", "' a,b '", '"é\'\\n"', "xs", "d", "missing", "s"]
        )
    operator = draw.choice(["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "and", "or"])
    suffix = draw.choice(
        [
            "|length",
            "|trim",
            "|list",
            "|string",
            "|tojson",
            "|tojson(indent=1)",
            "|upper",
            "|first",
            "|last",
            "|join('-')",
            "|default(1)",
            "|items|list",
            "|select|list",
            "|reject('none')|list",
            "|map('string')|list",
            "|dictsort",
            "|safe",
            "|replace('a','b')",
            "|capitalize",
            ".a",
            ".items",
            ".split()",
            ".split(',',1)",
            ".strip('a')",
            ".startswith('a')",
            ".get('a')",
            "[0]",
            "[-1]",
            "[1:]",
            "[::-1]",
            "['a']",
            "[:-2:2]",
        ]
    )
    test = draw.choice(["defined", "string", "mapping", "iterable", "sequence", "number", "none", "true", "integer"])
    return draw.choice(
        [
            lambda: f"{inner()} {operator} {inner()}",
            lambda: f"({inner()}){suffix}",
            lambda: f"({inner()}){suffix}",
            lambda: f"({inner()} is {test})",
            lambda: f"({inner()} if {inner()} else not {inner()})",
            lambda: f"[{inner()}, {{'k': ({inner()},)}}]",
        ]
    )()


@pytest.mark.transformers
def test_seeded_templates_render_as_in_jinja_or_are_refused():
    draw = random.Random(0)

    def tag(text, ends="%%"):
        space, signs = ["", " ", "\n", " \n  ", "x ", "\r\n\t"], ["", "", "-", "+"]
        inner = f"{ends[0]}{draw.choice(signs)} {text} {draw.choice(signs[:3])}{ends[1]}"
        return f"{draw.choice(space)}{{{inner}}}{draw.choice(space)}"

    templates = [tag(random_expression(draw, draw.randint(1, 3)), "{}") for _ in range(1500)]
    for _ in range(200):
        body = tag("set s = s ~ x") + tag("if loop.index == 2") + tag(draw.choice(["break", "continue"])) + tag("endif")
        templates.append(
            tag("for x in xs if x") + body + tag("s", "{}") + tag("c", "##") + tag("endfor") + tag("s", "{}")
        )
    variables = {"xs": [1, "a", None, [2]], "d": {"b": 1.0, "a": "x"}, "s": "a\u00a0ß "}
    pairs = [
        (t, ours.get("text"), by_jinja(t, variables))
        for t, (ours,) in zip(templates, render((t, [variables]) for t in templates), strict=True)
    ]
    assert [pair for pair in pairs if pair[1] is not None and pair[1] != pair[2]] == []
    assert sum(ours is not None for _, ours, _ in pairs) > 0.9 * sum(theirs is not None for *_, theirs in pairs)


@pytest.mark.sanitize
def test_what_is_outside_the_subset_or_the_limits_is_refused_by_name_and_line():
    cases = {
        "\n{% include 'x' %}": "line 2 of the template: the tag 'include' is not implemented",
        "{% if false %}\n\n{{ x|wordwrap }}{% endif %}": "line 3 of the template: the filter 'wordwrap'",
        "{{ ''.__class__.__subclasses__() }}": "the method '__subclasses__'",
        "{% if false %}{{ lipsum() }}{% endif %}": "the function 'lipsum'",
        "{{ x|tojson(default=1) }}": "the argument 'default' of tojson",
        "{% set g = [1, 2]|select %}{{ g|first }}{{ g|first }}": "a second pass over a generator",
        "{% set g = [1, 2]|select %}{{ 1 in g }}{{ g|list }}": "a second pass over a generator",
        "{% set g = [1, 2]|select %}{% set h = g|select %}{{ g|list }}": "a second pass over a generator",
        "{% for x in y %}": "ends where endfor is expected",
        "{{ raise_exception('No ' ~ 1) }}": "No 1",
        "{{ " + "(" * 9999 + ")" * 9999 + " }}": "nesting",
        "{{ 1" + "+1" * 9999 + " }}": "nesting",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "nesting",
        "{% set n = namespace(x=1) %}{% for i in range(999) %}{% set n.x = [n.x] %}{% endfor %}": "nesting",
        "{% set n = namespace(x=1) %}{% for i in range(99) %}{% set n.x = [n.x, n.x] %}{% endfor %}": "limit of 64 MiB",
        "{% set n = namespace() %}{% set n.x = n %}": "a namespace inside",
        "{{ 'ab' * 999999999999 }}": "limit of 64 MiB",
        "{% set x = 'abcdefgh' * 99999 %}{% for i in range(9999) %}{% if 'z' in x %}{% endif %}{% endfor %}": "steps",
        "{{ 9223372036854775807 + 1 }}": "64 bits",
        "x" * (2**20 + 1): "limit of 1.0 MiB",
    }
    for (result,), named in zip(render((template, [{}]) for template in cases), cases.values(), strict=True):
        assert named in result["refusal"]


def test_a_template_that_cannot_serve_is_refused_and_plain_markers_are_named():
    write_rows("chats.jsonl", [{"messages": TURNS}])
    job = "tokenize --data chats.jsonl --output tokens.jsonl"
    assert "give one with --chat-template" in refusal(job)
    assert "does not write the text of an answer" in refusal(job, use_template('{"chat_template": "x"}'))
    picky = CHATML + "{{ raise_exception('No system') if messages[0].role == 'system' }}"
    assert "line 1 of chats.jsonl does not suit the chat template: line 4 of t.jinja: No system" in refusal(
        job, use_template(picky)
    )
    assert "--special-tokens '<|im_end|>,<|im_start|>'" in lockstep(job, use_template(CHATML)).expect(0).stderr
