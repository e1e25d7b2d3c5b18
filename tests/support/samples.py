"""Runs on the sample rulebook, as a model with given answers would leave them."""

import json
import shutil

from cliphive.contracts.engine import Submission
from cliphive.runner.inputs import load_gold
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine

from .runs import Clip, Turn, write_run

ENGINE = load_engine(SAMPLE_RULEBOOK)
GOLD = SAMPLE_RULEBOOK.with_name("gold")
SAMPLE = load_gold(GOLD)
TRUTH = {
    name: {(row.question, row.party): row.said for row in clip.answers if row.asked_by != "tag"}
    for name, clip in SAMPLE.clips.items()
}


def interview(answers, votes=None):
    """From ``{(question, party): value}``. A ``provider_fail`` ends the clip as failed."""
    given, turns = [], []
    verdict = ENGINE.decide(given)
    while item := verdict.next:
        key = item.question, item.party
        value = answers.get(key, "unknown")
        if value == "provider_fail":
            return Clip(
                [*turns, Turn(item.question, value, item.party)], outcome="failed", failure="server_error"
            )
        sent = "unknown" if value in ("format_error", "truncated") else value
        given.append(Submission(question=item.question, party=item.party, value=sent))
        verdict = ENGINE.decide(given)
        samples = (votes or {}).get(key, (value,) * 3 if votes else ())
        turns.append(Turn(item.question, value, item.party, verdict, samples))
    return Clip(turns)


def sample_run(path, clips, *, rulebook=True, **options):
    """Without ``rulebook`` it is like a run on an engine that was reached over HTTP."""
    run = write_run(path, clips, ledger=ENGINE.snapshot, charts=ENGINE.decide([]).candidates, **options)
    if rulebook:
        shutil.copy(SAMPLE_RULEBOOK, run / "rulebook.toml")
    return run


def perfect_but(**changes):
    """All twelve clips answered as gold has them, but for ``s01={(question, party): value}``."""
    return {name: interview(truth | changes.get(name, {})) for name, truth in TRUTH.items()}


def edited_gold(folder, **changes):
    """A copy of the sample's gold, with ``s01={field: value}`` set in each file named."""
    shutil.copytree(GOLD, folder)
    for name, fields in changes.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))
    return folder
