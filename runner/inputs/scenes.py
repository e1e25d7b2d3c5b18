"""Stage 0 gold: a table for people to fill in, a row a clip."""

from collections.abc import Iterable
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.scene import SceneTable
from ...serve.settings import convert, is_mapping
from .table import Entry, Table
from .writing import write_rows

_BOX = ("box_x0", "box_y0", "box_x1", "box_y1")
_HINTS = {
    "contact_t": "seconds",
    "counterpart": "how it looks",
    **dict.fromkeys(_BOX, "0-1000; 1 s before contact"),
    "ego_lane": "1 is leftmost",
    "lane_count": "same direction",
    "heading_rel": "parallel / oncoming / perpendicular",
    "ego_motion": "straight / lane_change / u_turn / left_turn / right_turn / stopped / reversing",
}
_COUNTERPART = "vehicle_B"


def write_scene_template(clip_ids: Iterable[str], path: Path) -> None:
    """Write the empty table, for a spreadsheet. Raises ``SetupError`` rather than overwrite a file."""
    blank = [f"{name} ({hint})" for name, hint in _HINTS.items()]
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("x", encoding="utf-8", newline="\r\n") as file:
            write_rows(["clip", *blank], ({"clip": clip} for clip in clip_ids), file, "csv")
    except FileExistsError as error:
        raise SetupError(f"{error.filename} exists, and may hold someone's work. Give a new name.") from error
    except OSError as error:
        raise SetupError(f"{path} cannot be written ({error.strerror}). Give another path.") from error


def scene_columns(table: Table) -> list[str]:
    """The columns that hold Stage 0 gold."""
    if table.named(("contact_t", "heading_rel", "ego_lane")):
        return table.named(("scene", *_HINTS))
    return [name for name in table.named(["scene"]) if any(is_mapping(e.cells.get(name)) for e in table)]


def read_scene(entry: Entry) -> SceneTable | None:
    """The scene table that an entry holds, whole or as the template's columns; ``None`` if they are blank."""
    if is_mapping(scene := entry.get("scene")):
        return convert(scene, SceneTable, f"{entry.where}, scene")
    if not any(map(entry.name, ("contact_t", "heading_rel", "ego_lane"))):
        return None
    table: dict[str, object] = {name: entry.number(name) for name in ("contact_t", "ego_lane", "lane_count")}
    for name in ("heading_rel", "ego_motion"):
        table[name] = None if entry.text(name).casefold() in ("", "-", "?", "unknown") else entry.text(name)
    boxes = _boxes(entry)
    if entry.text("counterpart") or boxes:
        table["counterpart"] = _COUNTERPART
        table["entities"] = [{"id": _COUNTERPART, "descriptor": entry.text("counterpart"), "boxes": boxes}]
    filled = any(value is not None for value in table.values())
    return convert(table, SceneTable, entry.where) if filled else None


def _boxes(entry: Entry) -> list[dict[str, float]]:
    sides = [side for name in _BOX if (side := entry.number(name)) is not None]
    if not sides:
        return []
    contact = entry.number("contact_t")
    if contact is None or len(sides) < len(_BOX):
        raise entry.error("a box needs `contact_t` and all four sides. Fill them in, or clear the box.")
    scale = 1000 if max(map(abs, sides)) <= 1 else 1
    x0, y0, x1, y1 = (round(side * scale) for side in sides)
    if not (0 <= x0 < x1 <= 1000 and 0 <= y0 < y1 <= 1000):
        raise entry.error(
            "the box is not inside the frame. Give left, top, right and bottom in thousandths of its size."
        )
    return [{"t": max(0.0, contact - 1), "x0": x0, "y0": y0, "x1": x1, "y1": y1}]
