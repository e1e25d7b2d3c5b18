"""Reading settings as they are typed in a file, flags or keywords, and laying flags over a file."""

# ruff: noqa: PTH100, PTH118

import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import cast

import msgspec

from ..contracts.errors import SetupError
from ..contracts.method import Method
from ..serve.files import is_readable_file
from ..serve.names import name_key
from ..serve.settings import convert, is_mapping
from .grid import flattened, narrowed_by_flags, nested, read_grid
from .inputs.inline import as_inline, is_inline, is_values

_PATHS = (
    *("clips", "questions", "tags", "gold", "rules", "calibration"),
    *("reuse", "rerun_lost", "stage0_from", "control"),
)
_END_A_QUICK_LOOK = {
    *("clips", "profile", "strategy", "windows", "fps", "send_file"),
    *("stage0_only", "stage0_from", "swap_check", "rules"),
}
"""The flags that a quick look would overrule, or could not follow."""
_FILES_OR_VALUES = ("questions", "tags")
_NAMES_OR_FILES = ("ids", "engine", "profile", "prompts", "columns", "model")


def read_settings(schema: type[Method], data: object, source: str, base: Path) -> dict[str, object]:
    """The fields that ``data`` sets, with paths made absolute: from ``base``, else the working folder."""
    for name in ("ids", "base_url"):
        if is_mapping(data) and isinstance(items := data.get(name), list | tuple):
            data = data | {name: ",".join(map(str, cast("list[object]", items)))}
    if is_mapping(data) and isinstance(pairs := data.get("parameters"), str):
        data = data | {"parameters": _parameter_table(pairs)}
    if is_mapping(data):
        data = data | {
            name: as_inline(value, f"{source}, `{name}`")
            for name, value in data.items()
            if name_key(str(name)) in _FILES_OR_VALUES and is_values(value)
        }
    converted = convert(data, schema, source)
    typed = {re.sub(r"[\W_]", "", str(key)).casefold() for key in cast("Mapping[object, object]", data)}
    fields = {
        name: value
        for name, value in msgspec.structs.asdict(converted).items()
        if name.replace("_", "") in typed
    }
    if "grid" in fields:
        where = f"{source}, [grid]"
        fields["grid"] = read_grid(fields["grid"], where, partial(_one_setting, schema, where, base))
    return {name: _made_absolute(name, value, base) for name, value in fields.items()}


def _one_setting(
    schema: type[Method], source: str, base: Path, typed: str, value: object
) -> tuple[str, object]:
    """A setting's true name, dotted if it is in a table, and its value as plain data."""
    ((name, whole),) = read_settings(schema, nested({typed: value}), source, base).items()
    plain = dict(flattened({name: msgspec.to_builtins(whole)}))
    if "." not in typed:
        return name, value if is_mapping(value) else plain.get(name)
    name = next((each for each in plain if name_key(each) == name_key(typed)), typed)
    return name, plain.get(name, value)


def _parameter_table(pairs: str) -> dict[str, str]:
    """A value may hold commas. It stays text until the strategy's function says what it is."""
    split = [pair.partition("=") for pair in re.split(r",(?=\s*\w+\s*=)", pairs)]
    if not all(name.strip() and equals for name, equals, _ in split):
        raise SetupError(f"--parameters {pairs!r} is not NAME=VALUE. Write it like cap=2000,style=short.")
    return {name.strip(): value.strip() for name, _, value in split}


def _made_absolute(name: str, value: object, base: Path) -> object:
    if name == "strategy" and isinstance(value, str) and ".py:" in value:
        file, _, function = value.rpartition(":")
        return f"{_made_absolute('rules', file, base)}:{function}"
    if not isinstance(value, str) or name not in (*_PATHS, *_NAMES_OR_FILES, "out"):
        return value
    if name in _FILES_OR_VALUES and is_inline(value):
        return value
    if not value.strip() or "\0" in value:
        raise SetupError(f"--{name.replace('_', '-')} is empty or not text. Give a value, or leave it out.")
    # os.path, unlike Path, takes a name that is too long for a file, and leaves links as typed.
    path = os.path.expanduser(value)
    if name == "out":
        return os.path.abspath(path)
    places = [os.path.abspath(os.path.join(folder, path)) for folder in (base, ".")]
    if name in _PATHS:
        return next(filter(os.path.exists, places), places[0])
    return next(filter(is_readable_file, places), value)


def keep_on_slurm(stored: dict[str, object], flags: dict[str, object], source: Path) -> None:
    """Only ``--host`` takes an experiment out of its job, which may put a model on a login node."""
    host = flags.get("host", stored.get("host"))
    if stored.get("host") == "slurm" and host in ("local", "vllm"):
        logging.getLogger("cliphive").warning(
            "%s asks for Slurm, but --host %s runs it on this machine, with no job.", source, host
        )
        if host == "local" and {"base_url", "serve_cmd"} & flags.keys():
            flags["host"] = None


def drop_alternatives(settings: dict[str, object], overrides: Mapping[str, object]) -> None:
    """An override also replaces the other ways of saying the same thing. A Slurm job may run any server."""
    is_job = overrides.get("host", settings.get("host")) == "slurm"
    for names in (("questions", "engine"), ("base_url", "serve_cmd", *(() if is_job else ("host",)))):
        if any(name in overrides for name in names):
            for name in names:
                settings.pop(name, None)
    if overrides.get("base_url"):
        settings.pop("replicas", None)


def drop_overridden(stored: dict[str, object], flags: dict[str, object], *, builtin: bool) -> None:
    """Takes out of a file's settings those that the flags replace, or leave without meaning."""
    drop_alternatives(stored, flags)
    if {"shard", "shards"} & flags.keys():
        stored.pop("shard", None)
        stored.pop("shards", None)
    # A built-in experiment's gold and tags are for its own clips and questions.
    if builtin and {"clips", "questions", "engine"} & flags.keys():
        for name in ("gold", "tags", "gates", *(("description",) if "clips" in flags else ())):
            stored.pop(name, None)
    if is_mapping(old := stored.get("parameters")) and is_mapping(new := flags.get("parameters")):
        flags["parameters"] = old | new  # one by one
    if "base_url" in flags or flags.get("host") == "slurm":
        stored.pop("keep_warm", None)
    if _END_A_QUICK_LOOK & flags.keys():
        stored.pop("quick_look", None)
    if is_mapping(grid := stored.get("grid")):
        stored["grid"] = narrowed_by_flags(grid, msgspec.to_builtins(flags))
