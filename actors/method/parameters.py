"""A strategy's parameters: those that its function takes, and the values that an experiment gives them."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from ...contracts.errors import SetupError
from ...contracts.method import Scalar
from ...serve.names import shown, suggestion
from ...serve.settings import convert

_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    kind: Any
    """Its annotation, or else its default's type."""
    default: Scalar | None = None
    is_required: bool = False


def parameters_of(function: Callable[..., object]) -> dict[str, Parameter]:
    """The keywords that follow the clip. One whose default no experiment could state is the code's own."""
    found: dict[str, Parameter] = {}
    for each in list(inspect.signature(function).parameters.values())[1:]:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            continue
        kind = _annotation(function, each)
        if each.default is _EMPTY:
            found[each.name] = Parameter(kind or Any, is_required=True)
        elif each.default is None:
            found[each.name] = Parameter(kind or Any)
        elif plain := next((plain for plain in get_args(Scalar) if type(each.default) is plain), None):
            found[each.name] = Parameter(kind or plain, each.default)
    return found


def _annotation(function: Callable[..., object], parameter: inspect.Parameter) -> Any:
    """Each by itself, since another may name a type that is imported only for type checkers."""
    if parameter.annotation is not _EMPTY:
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
        with suppress(NameError):
            return get_type_hints(holder, names, include_extras=True)["it"]
    return None


def values_in_effect(
    strategy: str, parameters: Mapping[str, Parameter], given: Mapping[str, Scalar]
) -> dict[str, Scalar | None]:
    """Each parameter's value, in the type that the function states. Raises ``SetupError``."""
    for name in given:
        if name not in parameters:
            raise SetupError(
                f"The strategy {strategy} takes no parameter {shown(name)}. {suggestion(name, parameters)}"
            )
    values: dict[str, Scalar | None] = {}
    for name, parameter in parameters.items():
        source = f"Parameter `{name}` of the strategy {strategy}"
        if name in given:
            value: object = None
            with suppress(TypeError):  # msgspec knows no such type
                value = convert(given[name], parameter.kind, source)
            if not isinstance(value, Scalar):
                raise SetupError(f"{source} can only be a number, text or a boolean. Annotate it as one.")
            values[name] = value
        elif parameter.is_required:
            raise SetupError(
                f"{source} has no default. Set it under [parameters], or give --parameters {name}=VALUE."
            )
        else:
            values[name] = parameter.default
    return values
