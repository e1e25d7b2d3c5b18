"""Seeded damage, for the tests which show that no input crashes or hangs a parser."""

import copy
import os
import random
import re

SEEDS = range(int(os.environ.get("CLIPHIVE_SEEDS", 400)))
DEEP = 5000
"""Past Python's limit on recursion."""

ODD_BYTES = [
    *(b"\x00", b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\x1b[2J", b"\x85"),
    *(b"\r", b"\n", b"\n\n", b"\r\n", b" ", b"\t"),
    *(b'"', b"'", b"\\", b",", b":", b"=", b"|", b"#", b"{", b"}", b"[", b"]", b"`", b"*", b"<", b"%s"),
    *(b"\\ud800", b"\\udfff", b"\\u0000", b"null", b"true", b"[]", b"{}"),
    *("²".encode(), "٣".encode(), "İ".encode()),
]
ODD_NUMBERS = [
    *(
        b"0",
        b"-0",
        b"-1",
        b"0.5",
        b"1e308",
        b"1e999",
        b"-1e999",
        b"1e-999",
        b"NaN",
        b"Infinity",
        b"nan",
        b"inf",
    ),
    *(str(number).encode() for number in (10**9, 2**63, 2**64, -(2**63) - 1, 10**400)),
    b"9" * 5000,  # more digits than `int` reads
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 0.5, 1e308, 10**9, 2**64, 10**400, float("nan"), float("inf")),
    *("", " ", "text", "1", "\x00", "\ud800", "a\nb", "x" * 5000),
    *([], [None], [[]], ["text"], [1], [{}], {}, {"": None}, {"text": "text"}, {"text": {}}),
]


def damaged(data: bytes, seed: int) -> bytes:
    """``data`` with up to three faults: flipped, cut, spliced, repeated, nested, odd numbers or bytes."""
    rng = random.Random(seed)
    for _ in range(rng.choice([1, 1, 2, 3])):
        data = rng.choice(_FAULTS)(data, rng)
    return data


def wrong_types(document, seed: int):
    """A copy of parsed JSON or TOML with one or two values replaced, wrapped, repeated or left out.

    It may hold a lone surrogate, NaN or None: ``json.dumps`` writes those, and a TOML writer may not.
    """
    rng = random.Random(seed)
    root = [copy.deepcopy(document)]
    for _ in range(rng.choice([1, 1, 2])):
        holder, key = rng.choice(list(_places(root)))
        move = rng.random()
        if move < 0.1 and holder is not root:
            del holder[key]
        elif move < 0.2:
            holder[key] = [holder[key], copy.deepcopy(holder[key])]
        elif move < 0.25:
            holder[key] = {"value": holder[key]}
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return root[0]


def chunked(data: bytes, seed: int) -> list[bytes]:
    """``data`` in pieces, as a network may deliver it."""
    rng = random.Random(seed)
    longest, pieces, start = rng.choice([1, 7, 100, 10_000]), [], 0
    while start < len(data):
        end = start + rng.randint(1, max(longest, len(data) // 500))
        pieces.append(data[start:end])
        start = end
    return pieces


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def _span(data, rng):
    start = rng.randint(0, len(data))
    return start, min(len(data), start + rng.choice([1, 2, 8, 40, 400]))


def _replace_one(pattern, data, rng, new):
    found = [match.span() for match in re.finditer(pattern, data)]
    start, end = rng.choice(found) if found else _span(data, rng)
    return data[:start] + new + data[end:]


def _flip(data, rng):
    at = rng.randrange(len(data) or 1)
    return data[:at] + bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]) + data[at + 1 :]


def _cut(data, rng):
    start, end = _span(data, rng)
    return rng.choice([data[:start], data[start:], data[:start] + data[end:]])


def _splice(data, rng):
    (start, end), (at, _) = _span(data, rng), _span(data, rng)
    return data[:at] + data[start:end] + data[at:]


def _repeat(data, rng):
    start, end = _span(data, rng)
    times = rng.choice([2, 3, 20_000 // max(end - start, 1)])
    return data[:start] + data[start:end] * times + data[end:]


def _nest(data, rng):
    opening, closing = rng.choice([(b"[", b"]"), (b'{"a":', b"}"), (b"{a=", b"}"), (b"(", b")"), (b"[", b"")])
    depth = rng.choice([3, 200, DEEP])
    return _replace_one(rb'"[^"\n]*"|\d+', data, rng, opening * depth + b"1" + closing * depth)


def _odd_number(data, rng):
    return _replace_one(rb"-?\d+(?:\.\d+)?", data, rng, rng.choice(ODD_NUMBERS))


def _odd_bytes(data, rng):
    at, _ = _span(data, rng)
    return data[:at] + rng.choice(ODD_BYTES) + data[at:]


_FAULTS = [_flip, _cut, _splice, _repeat, _nest, _odd_number, _odd_bytes]
