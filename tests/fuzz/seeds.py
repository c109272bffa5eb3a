"""seeds.py FOLDER: writes a few sound inputs for each target, from which the fuzzer sets out."""

import gzip
import io
import json
import struct
import sys
from pathlib import Path

from PIL import Image


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def example(**features):
    entries = (
        field(1, name.encode()) + field(2, field(kind, field(1, data))) for name, (kind, data) in features.items()
    )
    return field(1, b"".join(field(1, entry) for entry in entries))


def npy(header, data):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + data


def safetensors(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def image(kind):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.linear_gradient("L").resize((9, 5)).save(file, kind, exif=exif)
    return file.getvalue()


TOKENIZER = {
    "added_tokens": [{"id": 4, "content": "id", "normalized": True}],
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    "post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {}}]},
    "model": {"vocab": {"e": 0, "n": 1, "en": 2, "Ġ": 3, "een": 5}, "merges": ["e n", ["e", "en"]]},
}
SEEDS = {
    "arrays": [
        bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 6]),
        npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 1), }", bytes(8)),
        npy(b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2, 2), }", bytes(16)),
    ],
    "csv": [
        b'id,size,colour,label\n1,2.5,red,yes\n2,NA,"dark, ""blue""",no\n',
        b"\xef\xbb\xbfTitle\r\n\r\na;b;y\r\n1,5;2;0\r\n;3;1\r\n",
        "a\tb\n1\t2\n".encode("utf-16"),
        b"id,day,label\n7,15.01.2024,'1'\n8,2024-02-03T10:20:30.5+01:00,None\nx,'Jan 5, 2023 1:02 PM','it\\'s'\n",
        b'"size" "label"\n"1"  1/2/24 True\n"2" 10:30 no \n',
        *(b"id,size,label\n1,007,yes\n,3+,no\n" + b"\n" * padding for padding in range(6)),
    ],
    "libsvm": [b"# comment\n+1 qid:3 1:0.5 7:1e-3\n-1\t3:2 0:1 # more\r\n"],
    "safetensors": [
        (Path(__file__).parents[1] / "version-1/model.safetensors").read_bytes(),
        safetensors({"0.bias": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}, bytes(4)),
    ],
    "images": [image(kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP")],
    "text": [
        json.dumps(TOKENIZER).encode(),
        b'{"model_type": "llama", "num_hidden_layers": 2, "eos_token_id": [1, 2], "rope_scaling": {"type": "llama3"}}',
        '{"text": "one two"}\r\n\n{"text": "tr\u00eas \\ud83d\\ude42"}'.encode(),
        npy(b"{'descr': '>i2', 'fortran_order': False, 'shape': (8,), }", bytes(16)),
        struct.pack("<3I", 20240520, 1, 2).ljust(1028, b"\0"),
    ],
    "chat": [
        b"{% for m in messages if m.role %}{{- m['content'][1:-1]|trim + '\\n' if m.content is string }}{% endfor -%}",
        b"{% macro f(x, y=2) %}{{ x|tojson(indent=y) ~ [x, (1.5,), {'a': none}] }}{% endmacro %}{{ f(messages) }}",
        b"{% set n = namespace(i=0) %}{% for k, v in messages[-1].items() %}{% set n.i = n.i * 3 // 2 % 5 - 1 %}"
        b"{% generation %}{{ v.split(' ')|reject('eq', k)|map('upper')|join(k) }}{% endgeneration %}{% endfor %}",
        b'[{"instruction": "a", "output": 1}, {"conversations": [{"from": "human", "value": "<s>"}], "tools": "[]"}]',
        b'{"prompt": [{"role": "user", "content": [{"text": "a"}]}], "completion": "b", "system": "c"}',
    ],
    "tfrecord": [
        example(label=(3, b"\x01"), x=(2, bytes(8)), y=(3, b"\x02\x81\x01")),
        example(label=(1, b"cat"), x=(1, b"pixels")),
    ],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
    (folder / "seed-packed").write_bytes(gzip.compress(seeds[0]))
