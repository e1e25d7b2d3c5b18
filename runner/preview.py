"""What one call would send, built by the code that would send it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from ..contracts.errors import AccessDenied, ClipError, SetupError
from ..contracts.hosts import Endpoint
from ..contracts.media import Media
from ..contracts.model import ServerInfo
from ..contracts.questions import Item, Party
from ..serve.model.client import ModelClient
from ..serve.model.tokens import media_tokens
from ..serve.names import suggestion
from ..serve.video import decode, probe
from .experiment import Experiment
from .hosting import attached_provider, known_model
from .inputs import select_clips
from .job import clip_paths
from .ownership import existing_manifest
from .setup import Setup, open_setup
from .stored import read_run

DESCRIBE_TIMEOUT = 5.0


@dataclass(frozen=True)
class Preview:
    body: bytes
    media: Media
    media_tokens: int
    notes: list[str]
    """What had to be assumed."""


async def preview_call(
    experiment: Experiment, clip_id: str | None, question: str | None, party: Party
) -> Preview:
    """With no ``question``, the clip's first call: Stage 0, or its first question. Raises ``SetupError``."""
    paths = clip_paths(experiment)
    folder = experiment.clips or ""
    clip_id = next(iter(paths)) if clip_id is None else select_clips(paths, clip_id, folder, Path(folder))[0]
    run = Path(experiment.out) if experiment.out else None
    recorded = run is not None and existing_manifest(run) is not None
    provider, notes = attached_provider(experiment), list[str]()
    address = provider.base_url if provider else "http://127.0.0.1/v1"
    client = ModelClient(
        Endpoint(base_url=address, api_key=provider and provider.api_key), experiment.delivery
    )
    try:
        server = await _server(experiment, client if provider else None, notes)
        model = known_model(experiment) or (server.models[0] if len(server.models) == 1 else None)
        async with open_setup(experiment, list(paths)) as setup:
            condition = setup.condition(model, server)
            item = _item(setup, clip_id, question, party)
        if condition.plan.strategy_name not in ("staged", "direct"):
            raise SetupError(
                f"Only a run knows the calls of --strategy {experiment.strategy}; see `cliphive view`."
            )
        table = (setup.scenes or {}).get(clip_id)
        if condition.plan.strategy_name == "staged" and item is not None and setup.scenes is None:
            stored = (
                read_run(run, calls=False, answers=False).clips.get(clip_id) if run and recorded else None
            )
            table = stored.scene.table if stored and stored.scene else None
            if table is None:
                notes.append(
                    "A run puts the scene table after the frames; give --out or --stage0-from to see it."
                )
        request, spec = condition.plan.preview(probe(paths[clip_id], clip_id), item, table)
        media = decode(spec)
        client.use(model or "", condition.profile)
        return Preview(
            client.preview(request, media, server), media, media_tokens(condition.profile, spec), notes
        )
    except ClipError as error:
        raise SetupError(str(error)) from error
    finally:
        await client.aclose()


async def _server(experiment: Experiment, client: ModelClient | None, notes: list[str]) -> ServerInfo:
    """Frames are packed in the way that the server likes best, so its kind matters."""
    if client is not None:
        with anyio.move_on_after(DESCRIBE_TIMEOUT), suppress(ClipError, AccessDenied):
            return await client.describe()
    elif experiment.serve_cmd is None:
        if experiment.host in (None, "local"):
            return ServerInfo(kind="llama", models=("",))
        return ServerInfo(kind="vllm", models=("",), frame_lists=True)
    notes.append("The server could not be asked what it is, so this is for a plain OpenAI-compatible one.")
    return ServerInfo(models=("",))


def _item(setup: Setup, clip: str, question: str | None, party: Party) -> Item | None:
    questions = setup.ledger.for_clip(clip)
    if question is None:
        if setup.experiment.strategy.lower() == "staged" and setup.scenes is None:
            return None
        question = next(iter(questions), "")
    if question not in questions:
        raise SetupError(f"Clip {clip} is asked no question {question!r}. {suggestion(question, questions)}")
    return Item(question=question, party=party if questions[question].subject == "party" else None)
