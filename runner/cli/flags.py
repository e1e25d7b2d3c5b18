"""Gives a command one flag for each described field of ``Experiment``, so that the two cannot drift."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import cyclopts
import msgspec

from ...contracts.method import Method
from ..experiment import Experiment

F = TypeVar("F", bound=Callable[..., object])

_FIRST_OF_GROUP = {"clips": "Input and output", "model": "Model", "video": "Method", "shards": "Limits"}
_GROUPS = {
    title: cyclopts.Group(title, sort_key=place) for place, title in enumerate(_FIRST_OF_GROUP.values())
}


_METAVARS: dict[object, str] = {
    int: "N",
    float: "X",
    "base_url": "URL",
    "serve_cmd": "CMD",
    "shard": "I/N",
    "parameters": "NAME=VALUE",
    **dict.fromkeys(("clips", "questions", "tags", "gold", "rules", "stage0_from", "calibration"), "PATH"),
    **dict.fromkeys(("out", "reuse", "rerun_lost", "control"), "RUN"),
    **dict.fromkeys(("ids", "dense_questions", "sharp_questions"), "LIST"),
}


def with_settings(command: F) -> F:
    """The command takes them as ``**settings``. Values stay text, for ``Experiment.load`` to check."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    flags = list(_flags())
    command.__signature__ = inspect.Signature([*own, *flags])  # pyright: ignore[reportFunctionMemberAccess]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return command


def _flags() -> Iterator[inspect.Parameter]:
    hints = get_type_hints(Experiment, include_extras=True)
    title = "Method"
    for field in msgspec.structs.fields(Experiment):
        title = _FIRST_OF_GROUP.get(field.name, title)
        kind, text = _described(hints[field.name])
        if text is None:
            continue
        if choices := _choices(kind):
            text += f" One of: {', '.join(choices)}."
        if isinstance(field.default, str | int | float) and not isinstance(field.default, bool):
            text += f" Default: `{field.default}`."  # the help is Markdown, which would swallow a `*`
        parameter = cyclopts.Parameter(
            help=text,
            group=_GROUPS["Method" if field.name in Method.__struct_fields__ else title],
            negative=None if field.default is True else (),
            show_default=False,
            metavar=_METAVARS.get(field.name) or _METAVARS.get(kind, "NAME"),
        )
        annotation: Any = Annotated[(bool | None) if kind is bool else (str | None), parameter]
        yield inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )


def _described(hint: object) -> tuple[object, str | None]:
    """The type that carries a description, and that description."""
    if get_origin(hint) is Annotated:
        kind, *notes = get_args(hint)
        return kind, next((note.description for note in notes if isinstance(note, msgspec.Meta)), None)
    members = (_described(member) for member in get_args(hint) if get_origin(member) is Annotated)
    return next(members, (hint, None))


def _choices(kind: object) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for member in get_args(kind) for choice in _choices(member)]
