"""From what a user calls an engine (``sample``, a rulebook's path or a URL) to the engine itself."""

from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path

import anyio.to_thread
from anyio.from_thread import start_blocking_portal

from ...contracts.engine import Engine, EngineMapping
from ...contracts.errors import SetupError
from ...contracts.questions import Ledger
from ...serve.engine import DecisionTree, EmbeddedEngine, Rulebook
from ...serve.engine.rulebook import build_ledger
from ...serve.files import read_bytes, read_unfenced
from ...serve.names import name_key
from ...serve.settings import convert, is_mapping
from .documents import parse_document, read_document, syntax_of
from .workbooks import is_workbook

SAMPLE_RULEBOOK = Path(__file__).parents[1] / "builtin" / "rulebook.toml"


def rulebook_path(source: str) -> Path | None:
    """The file that an engine is read from; ``None`` for one that is reached over HTTP."""
    if source.lower().startswith(("http://", "https://")):
        return None
    return SAMPLE_RULEBOOK if source == "sample" else Path(source).expanduser()


def is_rulebook(path: Path) -> bool:
    """Whether a questions file has charts too. Raises ``SetupError`` if it cannot be read."""
    if path.suffix.lower() not in (".toml", ".json", ".jsonc", ""):  # a pipe has no suffix
        return False
    if not path.suffix and (is_workbook(read_bytes(path)) or syntax_of(read_unfenced(path), path) == "table"):
        return False
    data = read_document(path)
    # A mistyped `chart` counts, so that it is reported instead of running without an engine.
    return is_mapping(data) and any(
        value and name_key(key) in ("charts", "chart") for key, value in data.items()
    )


def has_sample_questions(ledger: Ledger) -> bool:
    """Whether it asks the sample rulebook's questions word for word, from a file or over HTTP."""
    return _wording(ledger) in _sample_wordings()


def _wording(ledger: Ledger) -> set[object]:
    return {(item, q.wording(item.party), q.options) for q in ledger.questions for item in q.items}


@cache
def _sample_wordings() -> list[set[object]]:
    rulebook = load_engine(SAMPLE_RULEBOOK).rulebook
    return [_wording(build_ledger(rulebook, language)) for language in ("en", "ko")]


def load_engine(path: Path, language: str = "en") -> EmbeddedEngine:
    """Read and check a rulebook. Raises ``SetupError``."""
    return _engine(read_unfenced(path), path, language)


@lru_cache(maxsize=16)  # a service may open a runner for each request, and an engine never changes
def _engine(text: str, path: Path, language: str) -> EmbeddedEngine:
    # A run folder keeps its copy under one name, whichever of the two formats it is in.
    named = path.with_suffix(".json") if text.lstrip().startswith("{") else path
    rulebook = convert(parse_document(text, named).data, Rulebook, str(path))
    try:
        return EmbeddedEngine(rulebook, language)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


@asynccontextmanager
async def open_engine(
    source: str, mapping: EngineMapping | None = None, language: str = "en"
) -> AsyncGenerator[Engine]:
    """Open an engine and read its ledger. Raises ``SetupError`` if that cannot be done.

    ``mapping`` applies to a URL, and ``language`` to a rulebook.
    """
    if path := rulebook_path(source):
        yield await anyio.to_thread.run_sync(load_engine, path, language, abandon_on_cancel=True)
        return
    from ...serve.engine.remote import open_http_engine  # most runs need no second HTTP library

    async with open_http_engine(source, mapping) as engine:
        yield engine


@contextmanager
def open_tree(
    source: str, mapping: EngineMapping | None = None, language: str = "en"
) -> Generator[DecisionTree]:
    """``open_engine`` for code that blocks. A URL is served by an event loop in a thread of its own."""
    if path := rulebook_path(source):
        embedded = load_engine(path, language)
        yield DecisionTree(embedded.snapshot, embedded.decide)
        return
    with (
        start_blocking_portal("asyncio") as portal,  # trio refuses a call from a thread that runs trio
        portal.wrap_async_context_manager(open_engine(source, mapping)) as engine,
    ):
        yield DecisionTree(portal.call(engine.ledger), partial(portal.call, engine.evaluate))
