"""What tells one launch of a server from another, so that a warm one never answers in another's place."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ...contracts.base import digest
from ..derived import stamp

_OF_THE_TERMINAL = re.compile(
    r"""_|SHLVL|(OLD)?PWD|COLUMNS|LINES|PS\d|(LS_|NO_|FORCE_)COLORS?|COLOR\w+|\w*DISPLAY|XAUTHORITY|STY|WINDOW\w*
    |\w*SESSION\w*|GPG_TTY|(TERM|ITERM|TMUX|SSH|VSCODE|KITTY|WEZTERM|ALACRITTY|GNOME|KONSOLE|ZELLIJ|WT_|XPC)\w*
    |(DIRENV|STARSHIP|ATUIN|JUST|MAKE|SBENCH)\w*|MFLAGS|PYTEST_CURRENT_TEST""",
    re.VERBOSE,
)
"""Variables that differ from one terminal or command to the next, and mean nothing to a server."""

_BEFORE_OUTPUT = re.compile(r"[&\d]*>+&?|tee|-[oa]|-+([\w-]*[-_])?(log|out|pid|state|stats|cache)[\w-]*")
_MODEL_FILE = re.compile(r".*\.(safetensors|gguf|bin|pt|pth)")
_INPUT = re.compile(
    rf"{_MODEL_FILE.pattern}|.*\.(py|sh|bash|js|json|ya?ml|toml|ini|cfg|conf|env|jinja2?|j2|tm?pl|txt|sif)"
)
"""A command also names files that its server writes, such as a log."""


def hashed(parts: Mapping[str, object]) -> dict[str, str]:
    return {name: digest(ascii(value)) for name, value in parts.items()}


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """Any variable may steer a server, so all count but those that are known not to."""
    return {f"${name}": env[name] for name in env if name.isascii() and not _OF_THE_TERMINAL.fullmatch(name)}


def input_files(words: Sequence[str], search_path: str | None) -> dict[str, str]:
    """A stamp of each program, script and file of weights that a command names. Blocking."""
    stamps: dict[str, str] = {}
    for path in _named(words, search_path):
        with suppress(OSError, ValueError):
            for file in _model_in(path) if path.is_dir() else [path]:
                if file.is_file() and (_INPUT.fullmatch(file.name) or os.access(file, os.X_OK)):
                    name = os.fsencode(file.resolve()).decode(errors="replace")
                    stamps[name] = stamp(file.stat())
    return stamps


def _named(words: Sequence[str], search_path: str | None) -> Iterator[Path]:
    """Each word as a path, a program or a Python module. Most name nothing."""
    # A quoted word may be a command of its own, a mount such as a:b, or name=value.
    pieces = [each for word in words for each in dict.fromkeys([word, *re.split(r"[\s=:,]+", word)]) if each]
    folder = Path.cwd()
    for before, piece in pairwise(["", *pieces]):
        piece = os.path.expanduser(os.path.expandvars(piece))
        if before == "cd":
            folder /= piece
        elif not _BEFORE_OUTPUT.fullmatch(before):
            yield folder / piece
            if before == "-m":
                yield folder / f"{piece.replace('.', '/')}.py"
            with suppress(ValueError):
                yield from map(Path, filter(None, [shutil.which(piece, path=search_path)]))


def _model_in(folder: Path) -> list[Path]:
    files = list(folder.iterdir())
    return files if any(_MODEL_FILE.fullmatch(file.name) for file in files) else []
