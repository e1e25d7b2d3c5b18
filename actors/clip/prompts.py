"""Prompt variants: one Jinja file each, built in or the user's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...serve.names import did_you_mean

Part = Literal["system", "scene", "context", "question", "writer"]

TEMPLATES = Path(__file__).with_name("templates")


class Prompts:
    """A variant in one language. Values are only ever inserted, so nothing in them is template code."""

    def __init__(self, variant: str, language: str, read: Callable[[Path], str], **common: object) -> None:
        import jinja2
        import jinja2.meta

        languages = sorted(folder.name for folder in TEMPLATES.iterdir() if folder.is_dir())
        folder = TEMPLATES / (language if language in languages else "en")
        built_in = {path.stem: path for path in [*folder.glob("*.j2"), *TEMPLATES.glob("*.j2")]}
        variants = sorted(path.stem for path in folder.glob("*.j2"))
        own = None if variant.lower() in variants else Path(variant).expanduser()
        if own is None and language not in languages:
            raise SetupError(
                f"There are no built-in prompts in {language!r}: use --language {' or '.join(languages)}, "
                "or give --prompts a file of your own."
            )
        if own is not None and not own.suffix and not own.is_file():
            raise SetupError(
                f"There is no prompt variant {variant!r}. {did_you_mean(variant, variants)}"
                f"Use {', '.join(variants)} or a file's path."
            )

        def source(name: str) -> str:
            if name in built_in:
                return built_in[name].read_text(encoding="utf-8")
            return read(own if own and name == variant else Path(variant).expanduser().parent / name)

        self._variant = variant
        self.name = own.stem if own else variant.lower()
        root = variant if own else self.name
        sources: dict[str, str] = {}
        environment = jinja2.Environment(
            loader=jinja2.DictLoader(sources),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        # All files are read now, so that the hash is of what will be sent even if they are edited mid-run.
        pending = [root]
        while pending:
            if (name := pending.pop()) not in sources:
                sources[name] = source(name)
                try:
                    environment.get_template(name)
                except jinja2.TemplateSyntaxError as error:
                    raise SetupError(f"{name}, line {error.lineno}: {error.message}") from error
                pending += filter(
                    None, jinja2.meta.find_referenced_templates(environment.parse(sources[name]))
                )
        self.hash = digest(list(sources.values()))
        self._template = environment.get_template(root, globals=common)

    def render(self, part: Part, **values: object) -> str:
        try:
            return self._template.render(part=part, **values).strip()
        except Exception as error:  # A template is a program, and may fail in any way.
            raise SetupError(
                f"The {part} part of the prompts {self._variant} cannot be rendered: {error}."
            ) from error
