"""Prompt variants: one Jinja file each, built in or the user's own."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Literal

from ...contracts.base import Value, digest
from ...contracts.errors import SetupError
from ...serve.files import is_readable_file
from ...serve.names import did_you_mean
from .wording import forced

if TYPE_CHECKING:
    import jinja2

Part = Literal["system", "scene", "context", "question", "writer"]

TEMPLATES = Path(__file__).with_name("templates")
_VARIANTS = sorted(path.stem for path in (TEMPLATES / "en").glob("*.j2"))


class Templates(Value, frozen=True):
    """The text of a variant's file, and of those that it extends or includes."""

    root: str
    """The variant: a built-in name, or a path."""
    is_own: bool
    sources: dict[str, str]


def read_templates(variant: str, language: str, read: Callable[[Path], str]) -> Templates:
    """``read`` gives the text of a user's file. Raises ``SetupError``."""
    languages = sorted(folder.name for folder in TEMPLATES.iterdir() if folder.is_dir())
    folder = TEMPLATES / (language if language in languages else "en")
    built_in = {path.stem: path for path in [*folder.glob("*.j2"), *TEMPLATES.glob("*.j2")]}
    own = None if variant.lower() in _VARIANTS else Path(variant).expanduser()
    if own is None and language not in languages:
        raise SetupError(
            f"There are no built-in prompts in {language!r}: use --language {' or '.join(languages)}, "
            "or give --prompts a file of your own."
        )
    if own is not None and not own.suffix and not is_readable_file(own):
        raise SetupError(
            f"There is no prompt variant {variant!r}. {did_you_mean(variant, _VARIANTS)}"
            f"Use {', '.join(_VARIANTS)} or a file's path."
        )

    def source(name: str) -> str:
        if own and name == variant:
            return read(own)
        if name in built_in:
            return read(built_in[name])
        return read(Path(variant).expanduser().parent / name)

    root = variant if own else variant.lower()
    sources: dict[str, str] = {}
    pending = [root]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = source(name)
            pending += _named_in(sources[name], name)
    return Templates(root=root, is_own=own is not None, sources=sources)


@lru_cache(maxsize=64)
def _named_in(source: str, name: str) -> tuple[str, ...]:
    """The templates that it extends or includes."""
    import jinja2.meta

    with _syntax_errors():
        tree = jinja2.Environment().parse(source, name)
    return tuple(filter(None, jinja2.meta.find_referenced_templates(tree)))


@lru_cache(maxsize=32)  # a service may open a runner for each request
def _compiled(root: str, sources: tuple[tuple[str, str], ...]) -> "tuple[jinja2.Environment, CodeType]":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.DictLoader(dict(sources)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    with _syntax_errors():
        return environment, environment.compile(dict(sources)[root], root)


@contextmanager
def _syntax_errors() -> Generator[None]:
    import jinja2

    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise SetupError(f"{error.name}, line {error.lineno}: {error.message}") from error


class Prompts:
    """A variant, compiled. Values are only ever inserted, so nothing in them is template code."""

    def __init__(self, templates: Templates, *, forced_choice: bool, **common: object) -> None:
        self._variant = templates.root
        self.name = Path(templates.root).stem
        self.hash = digest(list(templates.sources.values()))
        is_namesake = templates.is_own and self.name.lower() in _VARIANTS
        self.label = f"own-{self.name}" if is_namesake else self.name
        sources = {name: forced(text) if forced_choice else text for name, text in templates.sources.items()}
        environment, code = _compiled(templates.root, tuple(sources.items()))
        own_globals = environment.make_globals(common | {"forced_choice": forced_choice})
        self._template = environment.template_class.from_code(environment, code, own_globals)

    def render(self, part: Part, **values: object) -> str:
        try:
            return self._template.render(part=part, **values).strip()
        except Exception as error:  # A template is a program, and may fail in any way.
            raise SetupError(
                f"The {part} part of the prompts {self._variant} cannot be rendered: {error}."
            ) from error
