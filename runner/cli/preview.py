"""What one call would send, built by the code that would send it."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ...actors.method.plan import Plan
from ...contracts.errors import ClipError, SetupError
from ...contracts.hosts import Endpoint
from ...contracts.media import Media
from ...contracts.model import ServerInfo
from ...contracts.questions import Item, Party
from ...contracts.records import CallRecord
from ...serve import video
from ...serve.model.client import ModelClient
from ...serve.model.tokens import media_tokens
from ...serve.names import suggestion
from ...serve.video import decode, probe
from ..experiment import Experiment
from ..folder.ownership import existing_manifest
from ..folder.read import RunReader
from ..hosts import attached_provider, describe_attached
from ..inputs import select_clips
from ..prepare import Files, clip_paths, make_plan, open_inputs
from .rehearsal import Rehearsal


@dataclass(frozen=True)
class Preview:
    body: bytes
    media: Media | None
    media_tokens: int
    notes: list[str]
    """What had to be assumed."""


async def preview_call(
    experiment: Experiment, clip_id: str | None, question: str | None, party: Party
) -> Preview:
    """With no ``question``, the clip's first call. Raises ``SetupError``."""
    paths = await clip_paths(experiment, files := Files())
    folder = experiment.clips or ""
    clip_id = next(iter(paths)) if clip_id is None else select_clips(paths, clip_id, folder, Path(folder))[0]
    provider, notes = attached_provider(experiment), list[str]()
    async with open_inputs(experiment, paths, files) as inputs:
        server = await _server(experiment, notes)
        plan = make_plan(inputs, server.models[0] if len(server.models) == 1 else None, server)
    item = None if question is None else _item(plan, clip_id, question, party)
    address = provider.base_url if provider else "http://127.0.0.1/v1"
    client = ModelClient(Endpoint(base_url=address, model=plan.model), experiment.delivery)
    try:
        clip = probe(paths[clip_id], clip_id)
        if plan.uses_jolt:
            clip = replace(clip, jolt=video.find_jolt(clip, plan.method.camera or 1))
        rehearsal = Rehearsal(_recorded(experiment, clip_id))
        request, spec = await rehearsal.until(plan, clip, item)
        if rehearsal.stood_in:
            notes.append("In a run, this call holds what the model said before; give --out a run to see it.")
        body = client.preview(request, media := spec and decode(spec), plan.profile, server)
        return Preview(body, media, media_tokens(plan.profile, spec) if spec else 0, notes)
    except ClipError as error:
        raise SetupError(str(error)) from error
    finally:
        await client.aclose()


def _recorded(experiment: Experiment, clip: str) -> list[CallRecord]:
    if experiment.out is None or existing_manifest(Path(experiment.out)) is None:
        return []
    reader = RunReader(Path(experiment.out))
    stored = reader.read()
    return list(reader.load(stored, clip).calls.values()) if clip in stored.clips else []


async def _server(experiment: Experiment, notes: list[str]) -> ServerInfo:
    """Frames are packed in the way that the server likes best, so its kind matters."""
    if described := await describe_attached(experiment):
        return described
    if experiment.serve_cmd is None and attached_provider(experiment) is None:
        if experiment.host in (None, "local"):
            return ServerInfo(kind="llama", models=("",))
        return ServerInfo(kind="vllm", models=("",), frame_lists=True)
    notes.append("The server could not be asked what it is, so this is for a plain OpenAI-compatible one.")
    return ServerInfo(models=("",))


def _item(plan: Plan, clip: str, question: str, party: Party) -> Item:
    questions = plan.questions(clip)
    if question not in questions:
        raise SetupError(f"Clip {clip} is asked no question {question!r}. {suggestion(question, questions)}")
    return Item(question=question, party=party if questions[question].subject == "party" else None)
