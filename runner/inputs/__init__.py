"""The one place that reads what users write: settings, clip lists, questions, answers and gold."""

from .clips import find_clips, select_clips
from .conversion import convert
from .documents import read_document
from .entries import load_columns
from .names import value_key
from .text import read_text

__all__ = ["convert", "find_clips", "load_columns", "read_document", "read_text", "select_clips", "value_key"]
