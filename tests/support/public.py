"""The modules that the manual names, and every type of ours that their signatures and fields show."""

import ast
import builtins
import inspect
import sys
import textwrap
import typing
from importlib import import_module

MODULES = (
    "cliphive.runner",
    "cliphive.runner.types",
    "cliphive.runner.testing",
    "cliphive.runner.replay",
    "cliphive.contracts.errors",
    "cliphive.contracts.records",
    "cliphive.contracts.engine",
    "cliphive.contracts.hosts",
    "cliphive.contracts.questions",
    "cliphive.serve.hosts.guarded",
)
ONLY = {
    "cliphive.runner.replay": ("replay_run", "replay_answers"),
    "cliphive.serve.hosts.guarded": ("Guarded", "start_guarded"),
}
MADE_BY_US = {"Runner", "Clip", "Guarded", "Chunk"}
"""No user calls their constructors."""


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("cliphive.")


def exports(module):
    """What a strict checker lets a user import: ``__all__``, or else what the module itself defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign):
            names += [target.id for target in node.targets if isinstance(target, ast.Name)]
    return ONLY.get(module.__name__) or [name for name in names if not name.startswith("_")]


def public():
    modules = [import_module(name) for name in MODULES]
    return [(name, getattr(module, name)) for module in modules for name in exports(module)]


def _annotations(node):
    if isinstance(node, ast.AnnAssign):
        yield node.annotation
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from (each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg))
        yield node.returns
    elif isinstance(node, ast.ClassDef):
        shown = () if node.name in MADE_BY_US else ("__init__", "__call__")
        for member in node.body:
            name = member.target.id if isinstance(member, ast.AnnAssign) else getattr(member, "name", "")
            if not name.startswith("_") or name in shown:
                yield from _annotations(member)


def _names(annotation):
    for node in ast.walk(annotation) if annotation else ():
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value  # a forward reference, unless it is a literal's value


def shown_by(thing):
    """Pairs of name and type. The source is read, since an alias loses its name at run time."""
    for argument in typing.get_args(thing):
        for each in argument if isinstance(argument, list) else [argument]:
            if inspect.isclass(each) and is_ours(each):
                yield each.__name__, each
            else:
                yield from shown_by(each) if typing.get_args(each) else ()
    if typing.get_args(thing) or not (inspect.isclass(thing) or inspect.isfunction(thing)):
        return
    for part in filter(is_ours, getattr(thing, "__mro__", [thing])):
        scope = vars(sys.modules[part.__module__])
        node = ast.parse(textwrap.dedent(inspect.getsource(part))).body[0]
        for name in {name for annotation in _annotations(node) for name in _names(annotation)}:
            found = scope.get(name, getattr(builtins, name, None))
            if typing.get_args(found) or (inspect.isclass(found) and is_ours(found)):
                yield name, found
