"""The one place that reads what users write: settings, clip lists, questions, answers and gold.

A file becomes plain data (``documents``), then a table of records (``shapes``, by the files in ``presets/``).
Its role decides which column fills which field (``roles``, ``table``), and ``spelling`` how it names options.
Whatever could be read in two ways is refused, with the ``[columns]`` lines that settle it.
"""

from ...serve.files import read_text
from .clip_ids import find_clips, select_clips
from .documents import read_document
from .gold import load_gold
from .known import Known
from .questions import load_questions, load_tags
from .scenes import write_scene_template
from .shapes import load_columns
from .writing import write_rows

__all__ = [
    "Known",
    "find_clips",
    "load_columns",
    "load_gold",
    "load_questions",
    "load_tags",
    "read_document",
    "read_text",
    "select_clips",
    "write_rows",
    "write_scene_template",
]
