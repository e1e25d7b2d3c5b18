"""The built-in strategies, and loading a user's own."""

import dataclasses
import functools
import importlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, cast
from weakref import WeakKeyDictionary

import msgspec

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...serve.names import did_you_mean
from .chunked import chunked
from .clip import Clip, StrategyFunction
from .memory import WALKS_CHUNKS
from .parameters import parameters_of
from .plan import Strategy


async def staged(clip: Clip) -> None:
    """A scene table, then independent questions on it, each validated before it is submitted."""
    table = await clip.scene() if clip.plan.shows_whole(clip.info) else None
    await clip.interview(table=table, validate=True)


async def direct(clip: Clip) -> None:
    """The control: the same questions with no table and no validation."""
    await clip.interview()


_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_BUILT_IN = {
    "staged": Strategy(name="staged", label="staged", run=staged, shows="whole", has_table=True),
    "direct": Strategy(name="direct", label="direct", run=direct, shows="whole", has_table=False),
    "chunked": Strategy(name="chunked", label="chunked", run=chunked, shows="chunks", has_table=False),
}


def load_strategy(spec: str, read: Callable[[Path], str], modules: dict[str, ModuleType]) -> Strategy:
    """A built-in name, ``file.py:function`` or ``module:function``. Raises ``SetupError``.

    ``modules`` has the files that were executed already, by their source, and gets the new one.
    """
    if built_in := _BUILT_IN.get(spec.strip().lower()):
        return built_in
    where, _, name = spec.rpartition(":")
    if not where:
        raise SetupError(
            f"There is no strategy {spec!r}. {did_you_mean(spec, _BUILT_IN)}"
            f"Use {', '.join(_BUILT_IN)}, file.py:function or module:function."
        )
    source = read(Path(where).expanduser()) if where.endswith(".py") else None
    try:
        if source is not None and source not in modules:
            modules[source] = _execute(where, source)
        module = importlib.import_module(where) if source is None else modules[source]
    except Exception as error:  # the user's code may fail in any way
        raise SetupError(
            f"The strategy in {where} cannot be loaded: {type(error).__name__}: {error}."
        ) from error
    function = getattr(module, name, None)
    if not inspect.iscoroutinefunction(function):
        raise SetupError(f"{where} has no `async def {name}(clip)`: define it, or name another function.")
    # Within one source, the name tells apart the strategies that one function made.
    strategy = _own(function, _source(module) if source is None else source, variant=name, label=name)
    helpers = sorted(map(_source, _own_imports(module, {module}) - {module}))
    return dataclasses.replace(strategy, imports_hash=digest(helpers)) if helpers else strategy


def _own_imports(module: ModuleType, found: set[ModuleType]) -> set[ModuleType]:
    """Adds the user's modules that this one imports, at any remove. Installed packages are not the user's."""
    for value in list(vars(module).values()):
        home = inspect.getmodule(value) if callable(value) or inspect.ismodule(value) else None
        file = getattr(home, "__file__", None)
        if home and file and home not in found and not home.__name__.startswith("cliphive."):
            is_installed = file.startswith(_STANDARD_LIBRARY) or "-packages" in file
            found |= set[ModuleType]() if is_installed else _own_imports(home, found | {home})
    return found


def strategy_of(function: StrategyFunction) -> Strategy:
    """A function that a program passes. It is known by its source, and by the values bound to it."""
    try:
        if function not in _first_seen:
            _first_seen[function] = digest(_described(function))[:12]
        variant = _first_seen[function]
    except TypeError:  # it cannot be a key
        variant = digest(_described(function))[:12]
    return _own(function, _source(function), variant)


_first_seen = WeakKeyDictionary[StrategyFunction, str]()
"""A strategy may count or collect things as it runs, which must not make it another one."""


def _own(function: StrategyFunction, source: str, variant: str, label: str = "") -> Strategy:
    if built_in := next((each for each in _BUILT_IN.values() if each.run is function), None):
        return built_in
    name = getattr(function, "__name__", type(function).__name__)
    inner = getattr(function, "func", function)  # a partial's
    walks = any(hasattr(each, WALKS_CHUNKS) for each in (function, inner, type(inner).__call__))
    return Strategy(
        name=f"own-{name}" if name in _BUILT_IN else name,
        label=f"own-{label or name}" if (label or name) in _BUILT_IN else label or name,
        run=function,
        parameters=parameters_of(function),
        shows="chunks" if walks else "own",
        has_table=not walks,
        source_hash=digest(source),
        variant=variant,
    )


def _described(value: Any, used: Set[str] = frozenset(), depth: int = 0) -> object:
    """Plain data that is the same in every process. Of an object, only the attributes that are ``used``."""

    def inner(each: object) -> object:
        return _described(each, used, depth + 1)

    if isinstance(value, str | bytes | int | float | PurePath | Enum | None):
        return repr(value)
    if depth > 6:
        return None
    if isinstance(value, list | tuple):
        return [inner(each) for each in cast("list[object]", value)]
    if isinstance(value, set | frozenset):
        return sorted(str(inner(each)) for each in cast("set[object]", value))
    if isinstance(value, Mapping):
        return [inner(pair) for pair in cast("Mapping[object, object]", value).items()]
    if isinstance(value, functools.partial):
        bound = cast("functools.partial[object]", value)
        used = _names_in(getattr(bound.func, "__code__", None))
        return [inner(bound.func), inner(bound.args), inner(bound.keywords)]
    if depth == 0 and not inspect.isroutine(value):  # an object that can be called
        return _described(value.__call__)
    if inspect.ismethod(value):
        used = _names_in(getattr(value.__func__, "__code__", None))
        return [inner(value.__func__), inner(value.__self__)]
    if inspect.isfunction(value):
        closure: Mapping[str, object] = {}
        used = _names_in(value.__code__)
        with suppress(ValueError):  # a variable that is not set yet
            closure = inspect.getclosurevars(value).nonlocals
        return [_source(value), inner(closure), inner(value.__defaults__), inner(value.__kwdefaults__)]
    attributes = {name: inspect.getattr_static(value, name, None) for name in sorted(used)}
    if isinstance(value, msgspec.Struct):
        attributes = msgspec.structs.asdict(value)
    return [type(value).__name__, None if inspect.ismodule(value) else inner(attributes)]


def _names_in(code: object) -> set[str]:
    """The attributes and globals that a function's code names, its inner functions' too."""
    if not inspect.iscode(code):
        return set()
    return set(code.co_names).union(*map(_names_in, code.co_consts))


def _execute(path: str, source: str) -> ModuleType:
    module = ModuleType(f"cliphive_strategy_{digest(source)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and msgspec look a class's module up there
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or no plain function
        return getattr(code, "__name__", "")
