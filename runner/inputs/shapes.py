"""The ways in which files arrange their entries: flat, in a wrapper, or keyed by clip and question."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from .documents import is_list, is_mapping
from .entries import Entry, as_text
from .names import name_key, shown
from .options import option_columns

_WRAPPERS = {
    *("annotations", "answers", "clips", "data", "gold", "items", "labels"),
    *("predictions", "results", "reviews", "rows", "videos"),
}
_ABOUT_THE_FILE = {"columns", "meta", "metadata", "schema", "usage", "version"}


def clip_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Entries that each name their clip."""
    for entry in entries:
        if entry.name("clip") is not None:
            yield entry
            continue
        content = {
            key: value
            for key, value in entry.data.items()
            if name_key(key) not in _ABOUT_THE_FILE and not key.startswith("__")
        }
        nested = {key: value for key, value in content.items() if is_mapping(value) or _holds_objects(value)}
        if entry.name("question") is not None or (not nested and any(map(entry.fields.is_known, content))):
            raise entry.missing("clip")
        wrappers = {key: value for key, value in nested.items() if name_key(key) in _WRAPPERS}
        for key, value in (wrappers or nested or content).items():
            if is_list(value):
                children = entry.children(value)
                yield from (
                    clip_entries(children) if wrappers else (c.with_field("clip", key) for c in children)
                )
            elif is_mapping(value):
                child = entry.child(shown(key), value)
                yield from clip_entries([child]) if wrappers else [_keyed(child, key)]
            elif entry.fields.columns.key_separator in key:
                yield _keyed(entry.child(shown(key), {}).with_field("value", value), key)
            else:
                raise entry.missing("clip")


def _holds_objects(data: object) -> bool:
    return is_list(data) and all(is_mapping(item) or is_list(item) for item in data)


def _keyed(entry: Entry, key: str) -> Entry:
    """The key is a clip's id, or, over a single answer, the clip's and the question's together."""
    if entry.name("clip") or entry.name("question") or not (entry.name("value") or entry.name("prediction")):
        return entry.with_field("clip", key)
    separator = entry.fields.columns.key_separator
    clip, _, question = key.rpartition(separator) if separator else ("", "", "")
    if not clip:
        return entry.with_field("clip", key)
    if separator in clip and not re.fullmatch(r"[qQ]?\d+", question):
        raise entry.error(
            "it is unclear where the clip's id ends and the question's begins. "
            "Give each entry a `clip` and a `question`."
        )
    return entry.with_field("clip", clip).with_field("question", question)


def question_id(entry: Entry) -> str:
    """Beside its options, ``question`` is the wording, so another field is the id if there is one."""
    names = entry.header.names("question")
    if len(names) > 1 and names[0] == entry.name("text") and (entry.name("values") or option_columns(entry)):
        return as_text(entry.data[names[1]])
    return entry.text("question")


def group_of(entry: Entry) -> str:
    group = entry.text("group")
    renames = entry.fields.columns.groups.items()
    return next((new for pattern, new in renames if fnmatchcase(group.casefold(), pattern.casefold())), group)
