"""Tells which values may be secrets: in a command line, in settings, and in the environment.

A name cannot be trusted to say so. What a user gave to a flag or a variable therefore counts as a secret
unless it plainly is none, such as a number, a path or a model's id.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast
from urllib.parse import unquote

from .environment import sources

HIDDEN = "[hidden]"
HIDDEN_SETTINGS = "CLIPHIVE_HIDDEN_SETTINGS"
"""The variable in which a job or a shard gets the settings that its files leave out."""
SHORTEST = 6
"""A shorter value is hidden only where it stands under a name such as ``--password``."""
_SHORTEST_PIN = 4
"""From this length on, a value is also a secret if a variable such as ``DOOR_PIN`` holds the same."""

_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|pass(phrase|code)|credentials?|cookie|signature|authorization"
    r"|(?<![a-z])(pass|pw|pin|t?otp|pat|auth|sig))([-_](id|\d+))?$",
    re.IGNORECASE,
)
_MODEL_NAME = re.compile(r"^-m$|(^|[-_])(model|model.name|alias|tokenizer|revision)$", re.IGNORECASE)
_CHOICE_NAME = re.compile(
    r"(^|[-_])(dtype|quantization|host|devices|backend|parser|format|mode|method|policy|level|generation.config)$",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$\{?\w+\}?|\{\{.*\}\}|\{model\}|")
_PLAIN_VALUE = re.compile(
    r"\d{1,8}([.,:x-]\d{1,8})*[kmg]?i?b?|([\d.]+:)?\{port\}(:\d+)?|\w+://\S+", re.IGNORECASE
)
_RANDOM = re.compile(
    r"(?<![A-Za-z\d])((?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|(?=[a-z]*[A-Z])[A-Za-z]{28})"
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
)
_USER_IN_URL = re.compile(r"://([^/\s:]*)(?::([^/\s]*))?@")
_PATH_IN_URL = re.compile(r"https?://[^/\s]*([^?#\s]*)")
_QUERY_FIELD = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\[^\n]|[^\s;&|<>()\\])+""", re.DOTALL)
_QUOTED_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_HEADER = re.compile(r"([\w.-]+): (.+)")
_NAMED = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*)=(.*)", re.DOTALL)


def looks_random(value: str) -> bool:
    """Whether it has the long run of mixed characters that generated keys have, and names do not."""
    return _RANDOM.search(value) is not None


def random_parts(value: str) -> list[str]:
    return list(filter(looks_random, re.findall(r"[\w+/=-]+", value, re.ASCII)))


def is_surely_secret(name: str, value: str) -> bool:
    """By its name or by its looks."""
    if _REFERENCE.fullmatch(value):
        return False
    named = _SECRET_NAME.search(name) is not None
    return (named or (looks_random(value) and not _MODEL_NAME.search(name))) and not _names_a_file(value)


def in_address(text: str) -> Iterator[str]:
    """The passwords and keys in any URL or route in this text."""
    for user, password in _USER_IN_URL.findall(text):
        yield from {password or user, unquote(password or user)} - {""}
    yield from (value for name, value in _QUERY_FIELD.findall(text) if is_surely_secret(name, value))
    yield from (part for path in _PATH_IN_URL.findall(text) for part in path.split("/") if looks_random(part))


def hide_address(address: str) -> str:
    return without(address, in_address(address))


def in_value(name: str, value: object) -> Iterator[str]:
    """What may be secret in a value that the user gave under this name."""
    for inner, text in named_texts(name, value):
        yield from _in_text(inner, text)


def named_texts(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Each text in nested data, with the nearest name above it."""
    if isinstance(value, Mapping):
        for inner, each in cast("Mapping[str, object]", value).items():
            yield from named_texts(inner, each)
    elif isinstance(value, list | tuple):
        for each in cast("list[object]", value):
            yield from named_texts(name, each)
    elif isinstance(value, str):
        yield name, value


def _in_text(name: str, text: str) -> Iterator[str]:
    nested: object = None
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            nested = json.loads(text)
    if nested is not None:
        yield from in_value(name, nested)
    elif not _SECRET_NAME.search(name) and (header := _HEADER.fullmatch(text)):
        is_prose = " " in header[2] and not is_surely_secret(header[1], header[2])
        yield from in_shell_text(header[2]) if is_prose else _in_text(header[1], header[2])
    else:
        yield from in_address(text)
        if is_surely_secret(name, text) or not _is_plain(name, text):
            yield text
            yield from re.findall(r"(?i)\b(?:bearer|basic) (\S+)", text)
        if " " in text:
            yield from in_shell_text(text)


def in_words(words: Sequence[str]) -> Iterator[str]:
    """What may be secret in a command's words."""
    for _, secrets in _by_word(words):
        yield from secrets


def in_shell_text(text: str) -> Iterator[str]:
    return in_words([_unquoted(word) for word in _SHELL_WORD.findall(text)])


def in_fields(fields: object) -> Iterator[str]:
    """For an environment or a table, whose many values are nobody's secret: here it takes a name or looks."""
    for name, text in named_texts("", fields):
        yield from in_address(text)
        if is_surely_secret(name, text := text.strip()):
            yield from [text] if _SECRET_NAME.search(name) else random_parts(text)


def in_environment() -> Iterator[str]:
    """This process's secrets. ``.env`` is where people keep theirs, so any value there may be one."""
    shell, dotenv = sources()
    yield from in_fields(shell.variables)
    yield from in_value("", dict(dotenv.variables))


def without(text: str, secrets: Iterator[str]) -> str:
    for secret in sorted(set(secrets), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def hide_words(words: Sequence[str]) -> list[str]:
    """A command that is fit to be recorded."""
    return [_hidden_word(word, secrets) if secrets else word for word, secrets in _by_word(words)]


def hide_shell_text(text: str) -> str:
    """The same for shell text. All else in it stays as it was typed."""
    plain = [_unquoted(word) for word in _SHELL_WORD.findall(text)]
    pairs = zip(plain, hide_words(plain), strict=True)

    def shown(typed: re.Match[str]) -> str:
        word, hidden = next(pairs)
        return typed[0] if hidden == word else hidden

    return _SHELL_WORD.sub(shown, text)


def _by_word(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    flag = ""
    for word in words:
        if named := _NAMED.fullmatch(word):
            found = list(in_value(named[1], named[2]))
            found += in_shell_text(word) if _has_several_words(word) else ()
            if not word.startswith("-") and (
                _SECRET_NAME.search(flag) or looks_random(named[1]) or (flag and not named[2].strip("="))
            ):
                found.append(word)  # it is a value, such as base64, which may end in "="
            flag = ""
        elif _FLAG.fullmatch(word) and (word.startswith("--") or not looks_random(word)):
            found, flag = [], word
        elif flag and not (flag in ("-c", "-lc") and " " in word):  # that is a command of its own
            found = list(in_value(flag, word))
            flag = flag if found and _SECRET_NAME.search(flag) else ""  # --api-key takes several
        else:
            found = [*in_address(word), *(in_shell_text(word) if _has_several_words(word) else ())]
            found += [word] if not found and is_surely_secret("", word) else []
            flag = ""
        yield word, found


def _has_several_words(text: str) -> bool:
    return len(_SHELL_WORD.findall(text)) > 1


def _hidden_word(word: str, secrets: Sequence[str]) -> str:
    named = _NAMED.fullmatch(word)
    return f"{named[1]}={HIDDEN}" if named and word not in secrets else HIDDEN


def _unquoted(word: str) -> str:
    return _QUOTED_PIECE.sub(
        lambda piece: piece[1] or piece[3] or re.sub(r'\\([$`"\\])', r"\1", piece[2] or ""), word
    )


def _is_plain(name: str, value: str) -> bool:
    if len(value) >= _SHORTEST_PIN and any(
        value == other and _SECRET_NAME.search(variable) and is_surely_secret(variable, value)
        for variable, other in os.environ.items()
    ):
        return False
    if len(value) < SHORTEST or _MODEL_NAME.search(name) or _CHOICE_NAME.search(name):
        return True
    if os.path.isfile(value):
        return True
    return bool(_PLAIN_VALUE.fullmatch(value) or _REFERENCE.fullmatch(value)) or (
        value.startswith(("/", "~/", "./", "../", "$HOME/")) or _names_a_file(value)
    )


def _names_a_file(value: str) -> bool:
    """A key may have slashes too, so the file has to exist. Of a list such as ``PATH``, the first counts."""
    first = value.partition(os.pathsep)[0]
    return len(first) > 1 and "/" in first and os.path.exists(os.path.expanduser(first))
