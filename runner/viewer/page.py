"""The HTML of a page, with its styles and scripts inside it."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import jinja2
import msgspec

from .payloads import Setup

_ASSETS = Path(__file__).with_name("assets")
_IMPORT = re.compile(r'(?<=from ")\.[\w./-]+\.js(?=";)')


def render(title: str, entry: str) -> str:
    """A page to serve. ``entry`` is the module that it runs."""
    return "".join(render_with(title, entry, Setup(folder="media", embedded=[], update=None), ()))


def render_with(title: str, entry: str, setup: object, blocks: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The page in pieces. Each of ``blocks`` is an id, and text with no ``<`` for the scripts to read."""
    modules = {_name(path): _inline(path) for path in sorted(_ASSETS.rglob("*.js"))}
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True)
    return templates.get_template("page.html").generate(
        title=title,
        entry=entry,
        styles=[path.read_text("utf-8") for path in sorted(_ASSETS.rglob("*.css"))],
        modules=script_json({"imports": modules}),
        setup=script_json(setup),
        blocks=blocks,
    )


def script_json(data: object) -> str:
    """JSON with no ``<`` in it, so that no text can end its script element. NaN becomes null."""
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _name(module: Path) -> str:
    return os.path.relpath(module, _ASSETS.parent)


def _inline(module: Path) -> str:
    """A page that is opened as a file may import no other file, so each module becomes a data address.

    Such a module has no folder for ``./`` to mean, so it finds the others by the import map's names.
    """
    source = _IMPORT.sub(lambda found: _name(module.parent / found[0]), module.read_text("utf-8"))
    source += f"\n//# sourceURL={_name(module)}"
    return f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(source.encode()).decode()}"
