"""Seeded text that tries a tokenizer's corners. The tests use it too."""

import random
import unicodedata

CORNERS = [*" \t\n\r\v\f\0\x1c\x85\xa0\u180e\u2028\u3000\ufeff\u200d\u0301.,!-_½²٣", "  ", "\r\n", " \n ", "\n\n"]
CORNERS += [
    "'s",
    "'T",
    "'re",
    "'LL",
    "'",
    "\u017f",
    "1234567",
    "the",
    " the",
    "The",
    "<|endoftext|>",
    "<|im_end|>",
    "<|",
    "😀",
]


def random_text(seed: int, pieces: int) -> str:
    """Its other characters are those of Unicode 3.2, whose kinds every library agrees on."""
    generator = random.Random(seed)
    known = [chr(code) for code in range(0x2FFFF) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    kinds = [CORNERS, CORNERS, known, known[:0x500], "etaoin "]
    return "x" + "".join(generator.choice(generator.choice(kinds)) for _ in range(pieces))
