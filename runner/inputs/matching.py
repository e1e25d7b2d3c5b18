"""Finding the clip, question or chart that a file names, and asking for a mapping when that fails."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence

from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...serve.names import listed, shown, typo_finder, value_key


def columns_lines(setting: str, *choices: object) -> str:
    """The end of a message: the lines that settle it, ready to paste."""
    lines = [f"{setting} = {json.dumps(choice, ensure_ascii=False)}" for choice in choices]
    what = "this" if len(lines) == 1 else "the right one of these lines"
    return f"put {what} in the experiment, or in a file for --columns:\n[columns]\n" + "\n# ".join(lines)


class Matcher:
    """Finds the real name that a typed one stands for: exactly, or else by each key in turn."""

    def __init__(self, real: Iterable[str], keys: Sequence[Callable[[str], str]] = (value_key,)) -> None:
        self.real = dict.fromkeys(real)
        self._keys = keys

    def find(self, typed: str, where: str) -> str | None:
        """``None`` when nothing matches. Raises ``SetupError`` when several do."""
        if typed in self.real:
            return typed
        for key, index in zip(self._keys, self._indexes, strict=True):
            found = index.get(key(typed), [])
            if len(found) > 1:
                raise SetupError(
                    f"{where}: {shown(typed)} could be any of {listed(found)}. Write it exactly."
                )
            if found:
                return found[0]
        return None

    def knows(self, typed: str) -> bool:
        try:
            return self.find(typed, "") is not None
        except SetupError:
            return True

    @functools.cached_property
    def near_miss(self) -> Callable[[str], str | None]:
        """Gives the real name that a typed one is probably a typo of."""
        return typo_finder(self.real)

    @functools.cached_property
    def _indexes(self) -> list[dict[str, list[str]]]:
        return [group_by(self.real, key) for key in self._keys]
