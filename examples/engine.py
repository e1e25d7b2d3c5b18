"""Your own rule engine: open_runner(experiment, engine=Triage())"""

from collections.abc import Sequence

from cliphive.contracts.engine import Submission, Verdict
from cliphive.contracts.questions import Item, Ledger, Option, Question

YES_OR_NO = (Option(code="yes"), Option(code="no"))
QUESTIONS = (
    Question(id="contact", text="Does the camera car touch anything?", options=YES_OR_NO),
    Question(id="person", text="Is a pedestrian or cyclist involved?", options=YES_OR_NO),
)


class Triage:
    """Sorts clips by urgency. It gets all of a clip's answers each time, so it keeps no state."""

    async def ledger(self) -> Ledger:
        return Ledger(questions=QUESTIONS, version="triage-1")

    async def evaluate(self, answers: Sequence[Submission]) -> Verdict:
        match [answer.value for answer in answers]:
            case []:
                return Verdict(state="open", next=Item(question="contact"))
            case ["no"]:
                return Verdict(state="out_of_scope")
            case [_]:
                return Verdict(state="open", next=Item(question="person"))
            case ["yes", "no"]:
                return Verdict(state="confirmed", chart="routine")
            case _:  # an abstention is no reason to wait
                return Verdict(state="confirmed", chart="urgent")
