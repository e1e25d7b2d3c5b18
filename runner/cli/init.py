"""``cliphive init``."""

import json
import os
import re
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.words import counted
from ...serve.files import write_atomically
from ..experiment import BUILTIN
from ..inputs import find_clips, write_scene_template

_EXPERIMENT = """\
# Run this with `cliphive run {name}`; check it first with `cliphive doctor {name}`.
# Any flag of `cliphive run` can be set here, and flags override it. Paths count from this file.
clips = {clips}
# ids = "006, 023, 035"              # only these clips; or a file that lists them

# What to ask: a questions file, or a rule engine (a rulebook, a URL, or "sample").
{questions}
# tags = "tags.csv"                  # questions asked beside those, such as day or night

# The right answers. With them, a run ends with its score.
# gold = "../gold"

# Where the model runs. With none of these, it is the small embedded model.
# base_url = "http://127.0.0.1:8000/v1"
# host = "vllm"                      # or "slurm", or "runpod"
# model = "Qwen/Qwen3-VL-8B-Instruct"
"""

_QUESTIONS = """\
question_id,text,values
weather,What is the weather like?,clear|rain|snow
light,Is it day or night?,day|night
collision,Do any vehicles collide?,yes|no
"""


def init(name: str = "probe12", /, *, clips: Path = Path("clips"), own_questions: bool = False) -> None:
    """Write experiments/NAME.toml for your own clips, and a sheet for their Stage 0 gold.

    Parameters
    ----------
    name
        Under this name it takes the place of a built-in experiment.
    clips
        The folder of your videos.
    own_questions
        Also write a questions file to edit, and ask those instead of the sample rulebook's.
    """
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise SetupError(f"{name!r} cannot name an experiment. Use letters, digits, - and _.")
    folder = Path("experiments")
    path, questions = folder / f"{name}.toml", folder / f"{name}-questions.csv"
    sheet = folder / f"{name}-stage0-gold.csv"
    if path.exists():
        raise SetupError(f"{path} exists already. Edit it, or give another name: cliphive init NAME.")
    ids = list(find_clips(clips)) if clips.is_file() or (clips.is_dir() and any(clips.iterdir())) else []
    text = _EXPERIMENT.format(
        name=name,
        clips=json.dumps(
            str(clips) if clips.is_absolute() else os.path.relpath(clips, folder), ensure_ascii=False
        ),
        questions=f'questions = "{questions.name}"' if own_questions else 'engine = "sample"',
    )
    if name == "probe12" and not own_questions:
        gates = (BUILTIN / "probe12.toml").read_text(encoding="utf-8")
        text += "\n# Go/no-go thresholds, judged once there is gold.\n" + gates[gates.index("[[gates]]") :]
    write_atomically(path, text.encode())
    print(
        f"Wrote {path}, for {counted(len(ids), 'clip')} in {clips}."
        if ids
        else f"Wrote {path}; put your videos in {clips}/."
    )
    if own_questions and not questions.exists():
        write_atomically(questions, _QUESTIONS.encode())
        print(f"Wrote {questions}; put your own questions in it.")
    elif ids and not own_questions and not sheet.exists():
        write_scene_template(ids, sheet)
        print(f"Wrote {sheet}; fill it in if you want Stage 0 scored.")
    print(f"Next: cliphive run {name}")
