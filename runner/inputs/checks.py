"""Gold answers held against the ledger."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.errors import SetupError
from ...contracts.gold import Row
from ...contracts.questions import Ledger, Question
from .clips import clip_key
from .conversion import as_truth
from .names import Matcher, listed, name_key, shown, suggestion, value_key
from .rows import Placed


class LedgerCheck:
    """Respells rows as the ledger does, and remembers what it could not place."""

    def __init__(self, ledger: Ledger, *, skip_misfits: bool) -> None:
        self._questions: dict[str | None, dict[str, Question]] = {}
        for question in ledger.questions:
            self._questions.setdefault(question.clip, {})[question.id] = question
        self._by_key = {clip_key(clip): clip for clip in self._questions if clip is not None}
        self._skip_misfits = skip_misfits
        self._unknown: dict[str, None] = {}
        self._misfits: list[str] = []
        self.ids = Matcher(question.id for question in ledger.questions)

    def fit(self, placed: Iterable[Placed]) -> Iterator[Placed]:
        for row, where in placed:
            clip = row.clip if row.clip in self._questions else self._by_key.get(clip_key(row.clip))
            name = self.ids.find(row.question, where) or row.question
            question = self._questions.get(clip, {}).get(name) or self._questions.get(None, {}).get(name)
            if question is None:
                if clip in self._questions:
                    self._unknown[row.question] = None
                yield Placed(row, where)
                continue
            try:
                yield Placed(_fitted(row, question, where), where)
            except SetupError as error:
                if not self._skip_misfits:
                    raise
                self._misfits.append(str(error))

    def notes(self) -> Iterator[str]:
        if self._unknown:
            hint = suggestion(next(iter(self._unknown)), self.ids.real)
            hint = f" {hint}" if hint.endswith("?") else ""
            yield f"Gold answers {listed(self._unknown)}, which the ledger does not ask.{hint}"
        if self._misfits:
            yield f"Gold answers off the ledger, skipped: {len(self._misfits)}. First: {self._misfits[0]}"


def _fitted(row: Row, question: Question, where: str) -> Row:
    if question.subject == "party" and row.party is None:
        raise SetupError(f"{where}: {shown(question.id)} is asked of each party. Give `self` or `other`.")
    party = row.party if question.subject == "party" else None
    row = replace(row, question=question.id, party=party, group=row.group or question.group)
    # An engine's ledger may list an abstention's word as a value of its own.
    code = _code(row.value or row.status, question, where)
    if row.value is None and code != row.status:
        return row
    if code is not None:
        return replace(row, status="observed", value=code)
    typed = row.value or ""
    for abstention in ABSTENTIONS:
        if name_key(typed) in (name_key(abstention), "na" if abstention == "not_applicable" else None):
            return replace(row, status=abstention, value=None)
    raise SetupError(
        f"{where}: {shown(typed)} is not a value of {shown(question.id)}. "
        f"{suggestion(typed, (option.code for option in question.options))}"
    )


def _code(typed: str, question: Question, where: str) -> str | None:
    """By code, then by label, then as a spreadsheet's TRUE or FALSE for yes or no."""
    if (code := Matcher(option.code for option in question.options).find(typed, where)) is not None:
        return code
    codes = [option.code for option in question.options if value_key(option.label) == value_key(typed)]
    if not codes and value_key(typed) in ("true", "false"):
        codes = [o.code for o in question.options if o.code.isalpha() and as_truth(o.code) == as_truth(typed)]
    return codes[0] if len(codes) == 1 else None
