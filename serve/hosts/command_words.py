"""Reading a server's command line."""

import shlex
from collections.abc import Sequence

from ...contracts.errors import SetupError


def split_command(template: str) -> list[str]:
    """The words and operators of ``--serve-cmd``. Raises ``SetupError``."""
    lexer = shlex.shlex(template.replace("\\\n", ""), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise SetupError(f"--serve-cmd cannot be read ({error}); check its quotes.") from error


def option_value(words: Sequence[str], *names: str) -> str | None:
    """The value of the last ``name value`` or ``name=value``. Servers take ``_`` for ``-`` in a flag."""
    value = None
    for word, following in zip(words, [*words[1:], None], strict=True):
        name, equals, rest = word.partition("=")
        flag = name.startswith("--")
        if (name.replace("_", "-") if flag else name) in names and (equals or flag):
            value = rest if equals else following
    return value


def option_number(words: Sequence[str], flag: str) -> int | None:
    value = option_value(words, flag) or ""
    return int(value) or None if value.isdecimal() else None
