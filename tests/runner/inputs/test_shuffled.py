"""However a known file's columns are shuffled, renamed and added to, it gets its score or a refusal.

One thing is never done, since no reader could see through it: giving noise a name that the real column
could have while the real one has an unheard-of name.
"""

import csv
import json
import random
import re
from collections import Counter

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.contracts.gold import Columns
from cliphive.runner import score

VOCABULARIES = [
    {"weather": ["rain", "snow", "clear"], "category": ["car", "bus", "bike"]},
    {"q1": list("ABCD"), "q2": list("ABCD")},
    {"q1": list("0123"), "q2": list("0123")},
    {"wet": ["yes", "no"], "dark": ["yes", "no"]},
]
CLIP_NAMES = ["clip", "video_id", "Video", "file_name", "Clip ID"]
QUESTION_NAMES = ["question", "question_id", "QID"]
VAGUE = ["answer", "Label"]
RESERVED = {
    "gold": ["value", "gt", "Ground Truth", "correct_answer"],
    "answers": ["value", "prediction", "pred", "Model Output", "response"],
}
OTHER_SIDE = {"gold": RESERVED["answers"][1:], "answers": RESERVED["gold"][1:]}
UNHEARD_OF = ["output", "target", "result", "correct", "gpt", "baseline", "정답", "zebra", "col7", "answer2"]
UNRELATED = ["id", "index", "note", "score", "type", "status", "source", "text", "group", "turn", "file"]
FORMS = ["{}_gt", "gt_{}", "{}_pred", "{}_old", "{}2", "{} (gt)", "true {}", "{}.1"]


def study(chance):
    """The truth, the model's answers and another model's, no two of them alike on any question."""
    vocabulary = chance.choice(VOCABULARIES)
    questions = list(vocabulary)[: chance.randint(1, 2)]
    clips = [f"{number:03}" for number in range(11, 11 + chance.randint(6, 10))]
    sides = [{}, {}, {}]
    for question in questions:
        columns = []
        while len(columns) < 3:
            column = chance.choices(vocabulary[question], k=len(clips))
            if column not in columns and set(column) == set(vocabulary[question]):
                columns.append(column)
        for side, column in zip(sides, columns, strict=True):
            side.update({(clip, question): value for clip, value in zip(clips, column, strict=True)})
    return clips, questions, sides


def noise(chance, count):
    return chance.choice(
        [
            [str(row) for row in range(count)],
            [f"{chance.random():.3f}" for _ in range(count)],
            [chance.choice(["", "seen twice", "blurred"]) for _ in range(count)],
            [chance.choice(["True", "False"]) for _ in range(count)],
        ]
    )


def long_table(chance, role, real, others, one_question):
    items = list(real)
    name = chance.choice([*RESERVED[role] * 4, *VAGUE * 4, *UNHEARD_OF])
    table = {chance.choice(CLIP_NAMES): [clip for clip, _ in items], name: list(real.values())}
    if not one_question or chance.random() < 0.25:
        table[chance.choice(QUESTION_NAMES)] = [question for _, question in items]
    names = [*VAGUE * 4, *OTHER_SIDE[role], *UNHEARD_OF, *UNRELATED]
    names += RESERVED[role]
    for extra in chance.sample(names, chance.randrange(3)):
        side = chance.choice([*others, real, None])
        if side is None and name in UNHEARD_OF and extra in (*VAGUE, *RESERVED[role]):
            continue
        table.setdefault(extra, [side[item] for item in items] if side else noise(chance, len(items)))
    return table


def wide_table(chance, role, real, others, clips, questions):
    table = {chance.choice(CLIP_NAMES): clips}
    for question in questions:
        table[chance.choice([question, question.upper()])] = [real[clip, question] for clip in clips]
    for _ in range(chance.randrange(3)):
        question, side = chance.choice(questions), chance.choice([*others, real, None])
        extra = chance.choice([*FORMS, *FORMS, *OTHER_SIDE[role], *UNHEARD_OF, *UNRELATED]).format(question)
        cells = [side[clip, question] for clip in clips] if side else noise(chance, len(clips))
        table.setdefault(extra, cells)
    return table


def written(chance, table, stem):
    names = chance.sample(list(table), len(table))
    rows = list(zip(*(table[name] for name in names), strict=True))
    chance.shuffle(rows)
    path = stem.with_suffix(chance.choice([".csv", ".jsonl", ".json"]))
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([names, *rows])
        else:
            file.write(json.dumps(objects) if path.suffix == ".json" else "\n".join(map(json.dumps, objects)))
    return path


def trial(seed, folder):
    """``scored`` or ``refused``; anything else describes a wrong score."""
    chance = random.Random(seed)
    clips, questions, (truth, model, rival) = study(chance)
    tables = {}
    for role, real, others in (("gold", truth, [model, rival]), ("answers", model, [truth, rival])):
        if chance.random() < 0.35:
            tables[role] = wide_table(chance, role, real, others, clips, questions)
        else:
            tables[role] = long_table(chance, role, real, others, len(questions) == 1)
    gold, answers = tables.values()
    is_wide = all(len(next(iter(table.values()))) == len(clips) for table in tables.values())
    if is_wide and chance.random() < 0.15:
        gold["seconds"] = answers["seconds"] = [str(chance.randint(5, 60)) for _ in clips]
    files = written(chance, answers, folder / "a"), written(chance, gold, folder / "g")
    try:
        items = score(*files).items
    except SetupError as error:
        # This is the only refusal that can be settled without knowing the study, if it names its questions.
        named = re.findall(r"'(\w+)'", str(error).partition(", and no file says which are questions")[0])
        if "no file says" not in str(error) or not set(map(str.lower, named)) <= set(questions):
            return "refused"
        items = score(*files, columns=Columns(prediction="{question}")).items
    right = sum(model[item] == truth[item] for item in truth), len(truth)
    if (items.correct, items.total) == right:
        return "scored"
    return f"seed {seed}: {items.correct, items.total} for {right}; gold {[*gold]}, answers {[*answers]}"


@pytest.mark.parametrize("first", [0, 200])
def test_a_rearranged_file_gets_its_score_or_a_refusal(tmp_path, first):
    outcomes = Counter(trial(seed, tmp_path) for seed in range(first, first + 200))
    assert outcomes.keys() == {"scored", "refused"}
    assert outcomes["scored"] >= 65
