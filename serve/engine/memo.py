"""What an engine said to each list of answers, since most lists begin alike."""

from collections import OrderedDict

from ...contracts.engine import Verdict

Path = tuple[str, ...]
"""Values, in the engine's own order. It names each next item, so the values alone say all."""


class Memo:
    """Forgets the paths that have gone unused for longest, so that it can serve for months."""

    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._verdicts: OrderedDict[Path, Verdict] = OrderedDict()

    def __len__(self) -> int:
        return len(self._verdicts)

    def get(self, path: Path) -> Verdict | None:
        if (verdict := self._verdicts.get(path)) is not None:
            self._verdicts.move_to_end(path)
        return verdict

    def put(self, path: Path, verdict: Verdict) -> Verdict:
        self._verdicts[path] = verdict
        if len(self._verdicts) > self._size:
            self._verdicts.popitem(last=False)
        return verdict
