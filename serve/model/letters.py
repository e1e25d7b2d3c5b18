"""The tokens that spell each option's letter, so that a server can give their exact probabilities."""

import re
from collections.abc import Awaitable, Callable
from string import ascii_uppercase

import anyio

from ...contracts.model import letter_in

_SPELLINGS = "".join(f"\n{letter}\n {letter}\n({letter}" for letter in ascii_uppercase)
_LETTER = re.compile(r"(?<![A-Za-z])[A-Z](?![A-Za-z])")
_MOST_SPELLINGS = 4
"""Of one letter, so that all of them stay within vLLM's 128 ids."""


class LetterTokens:
    """Asks the server's tokenizer once, when the first lettered call needs it."""

    def __init__(self, tokenize: Callable[[str], Awaitable[list[tuple[int, str]] | None]]) -> None:
        self._tokenize = tokenize
        self._ids: dict[str, list[int]] | None = None
        self._asking = anyio.Lock()

    async def learn(self) -> None:
        if self._ids is not None:
            return
        async with self._asking:
            if self._ids is None and (tokens := await self._tokenize(_SPELLINGS)) is not None:
                ids: dict[str, list[int]] = {letter: [] for letter in ascii_uppercase}
                for number, spelling in dict(tokens).items():
                    ids.get(letter_in(spelling), []).append(number)
                self._ids = ids if all(ids.values()) else {}

    def of(self, text: str) -> list[int]:
        """Those of each letter that stands alone in a question. None, unless every letter's are known."""
        ids = self._ids or {}
        letters = sorted(ids.keys() & _LETTER.findall(text))
        return [number for letter in letters for number in ids[letter][:_MOST_SPELLINGS]]
