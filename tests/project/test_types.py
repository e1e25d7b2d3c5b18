"""What a type checker is told of the library is what holds when it runs."""

import ast
import inspect
import typing
from importlib import import_module

import msgspec

from cliphive import runner
from cliphive.runner.types import Keywords

from tests.support.public import public, shown_by


def test_every_type_that_a_public_signature_or_field_shows_can_be_imported():
    exported = public()
    waiting, seen, missing = [(name, thing, "") for name, thing in exported], [], []
    while waiting:
        name, thing, shown_in = waiting.pop()
        if (name, thing) not in seen:
            seen.append((name, thing))
            waiting += [(*each, name) for each in shown_by(thing)]
            if (name, thing) not in exported and not name.startswith("_"):
                missing.append(f"{name}, shown by {shown_in}")
    assert missing == [], "Add these to runner/types.py."
    assert "Usage" in dict(shown_by(import_module("cliphive.contracts.records").CallRecord))


def test_the_names_that_a_checker_sees_are_those_that_load():
    block = next(node for node in ast.parse(inspect.getsource(runner)).body if isinstance(node, ast.If))
    stated = {alias.name: "." * node.level + node.module for node in block.body for alias in node.names}
    assert sorted(stated) == sorted(runner.__all__)
    for name, module in stated.items():
        assert getattr(runner, name) is getattr(import_module(module, runner.__name__), name)


def members(hint):
    """Of a union, or the values of a literal. A container counts as any collection."""
    if typing.get_origin(hint) in (typing.Literal, typing.Union, type(int | str)):
        return {each for argument in typing.get_args(hint) for each in members(argument)}
    return {"collection" if typing.get_origin(hint) else hint}


def test_the_keywords_of_load_are_the_experiments_fields():
    keywords, fields = typing.get_type_hints(Keywords), typing.get_type_hints(runner.Experiment)
    names = [field.name for field in msgspec.structs.fields(runner.Experiment)]
    assert sorted(keywords) == sorted(names), "Bring runner/keywords.py up to date."
    for name in names:
        assert members(keywords[name]) - {"collection", str} == members(fields[name] | None) - {
            "collection",
            str,
        }, name
        assert members(keywords[name]) >= members(fields[name]), name
