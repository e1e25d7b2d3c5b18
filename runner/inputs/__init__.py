"""The one place that reads what users write: settings, clip lists, questions, answers and gold."""

from .clips import find_clips, select_clips
from .conversion import convert
from .documents import read_document
from .entries import load_columns
from .gold import load_gold
from .questions import load_questions
from .rows import align_rows, load_rows, write_rows
from .scenes import write_scene_template
from .text import read_text

__all__ = [
    "align_rows",
    "convert",
    "find_clips",
    "load_columns",
    "load_gold",
    "load_questions",
    "load_rows",
    "read_document",
    "read_text",
    "select_clips",
    "write_rows",
    "write_scene_template",
]
