"""An experiment: every setting of a run. One struct serves as TOML file, flags and keywords."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, Unpack, cast

import msgspec
from msgspec import Meta

from ..contracts.engine import EngineMapping
from ..contracts.errors import SetupError
from ..contracts.gates import Gate
from ..contracts.gold import Columns
from ..contracts.method import Method
from ..contracts.model import Delivery
from ..contracts.pods import PodSettings
from ..contracts.profile import Decoding
from ..contracts.slurm import SlurmSettings
from ..serve.files import is_readable_file, write_atomically
from ..serve.model.providers import split_urls
from ..serve.names import suggestion
from ..serve.settings import convert
from .grid import Grid, merged
from .inputs import read_document
from .keywords import HostName, Keywords
from .settings import drop_alternatives, drop_overridden, keep_on_slurm, read_settings
from .stored_settings import as_experiment, run_at

BUILTIN = Path(__file__).parent / "builtin"

_YEAR = 365 * 86_400


def _help(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


class Experiment(Method, frozen=True):
    """All settings of a run. A field with a description is also a flag of ``cliphive run``."""

    name: str = "run"
    description: str = ""

    clips: Annotated[str, _help("Folder of videos, searched at any depth, or one video.")] | None = None
    ids: Annotated[str, _help("Only these clips: a list with commas, or a file.")] | None = None
    questions: Annotated[str, _help("Questions file, or a rulebook with charts.")] | None = None
    engine: Annotated[str, _help("A rulebook, an engine's URL, or 'sample' (the default).")] | None = None
    tags: Annotated[str, _help("Questions file asked beside those; no engine sees it.")] | None = None
    gold: Annotated[str, _help("The right answers; the run then ends with its score.")] | None = None
    columns: Annotated[Columns | str, _help("What your files call each field: a preset or a file.")] = (
        Columns()
    )
    out: Annotated[str, _help("Run folder; the same one again resumes. Default: below ./runs.")] | None = None
    reuse: Annotated[str, _help("Borrow another run's replies to identical calls.")] | None = None
    rerun_lost: Annotated[str, _help("Only the clips that this run lost, by gold.")] | None = None
    stage0_from: Annotated[str, _help("Take scene tables from this run, or from gold.")] | None = None
    control: Annotated[str, _help("The run that gates compare against.")] | None = None

    model: Annotated[str, _help("Model id, or a GGUF file or repository for the local host.")] | None = None
    profile: Annotated[str, _help("Profile name or file. Default: chosen by model id.")] | None = None
    base_url: Annotated[str, _help("Attach to an OpenAI-compatible server, or to A,B.")] | None = None
    serve_cmd: Annotated[str, _help("Start this server, as in 'CMD --port {port}'.")] | None = None
    host: Annotated[HostName, _help("Where the model runs. Default: local, the embedded model.")] | None = (
        None
    )

    replicas: Annotated[int, _help("Servers to start, each on its own GPU or pod.", ge=1, le=64)] = 1
    keep_warm: Annotated[float, _help("Seconds to keep the server for the next run.", ge=0, le=86_400)] = 0

    video: (
        Annotated[str, _help("full, frames-N, frames-Xfps or before-jolt. Default: the profile's.")] | None
    ) = None
    prompts: Annotated[str, _help("Prompt variant, or your own template file.")] | None = None
    decoding: Annotated[Decoding, _help("How a reply is constrained.")] | None = None
    temperature: Annotated[float, _help("Sampling temperature.", ge=0, le=2)] | None = None
    max_tokens: Annotated[int, _help("Longest reply.", ge=1)] | None = None
    shortlist: Annotated[bool, _help("Also rank each clip's charts by probability.")] = False
    calibration: Annotated[str, _help("Rank them with this file, from cliphive calibrate.")] | None = None

    shards: Annotated[int, _help("Processes that share the server.", ge=1, le=256)] = 1
    shard: Annotated[str, _help("Run one slice of the clips, as I/N, counting from 0.")] | None = None
    rounds: Annotated[
        int, _help("Retry clips that gold shows wrong, up to this many rounds.", ge=1, le=100)
    ] = 1
    deadline: Annotated[float, _help("Seconds for the run; in a service, for a clip.", gt=0, le=_YEAR)] = (
        43_200
    )
    clip_deadline: Annotated[float, _help("Seconds for one clip of a run.", gt=0, le=_YEAR)] | None = None
    stall: Annotated[float, _help("Seconds with no progress that mean frozen.", gt=0, le=_YEAR)] = 300
    restarts: Annotated[int, _help("Restarts of the server, and of each shard.", ge=0, le=1000)] = 3
    boot_timeout: Annotated[float, _help("Seconds for the server to get ready.", gt=0, le=_YEAR)] | None = (
        None
    )
    call_timeout: Annotated[float, _help("Seconds for one reply.", gt=0, le=_YEAR)] = 1800
    spend_cap: Annotated[float, _help("US dollars that the run must stay below.", gt=0)] | None = None
    no_canary: Annotated[bool, _help("Do not check the set-up on one clip first.")] = False
    concurrency: Annotated[int, _help("Fix the sequences in flight. Default: tuned.", ge=1)] | None = None
    media_mb: Annotated[int, _help("Memory for encoded frames.", ge=1)] = 512
    cache_mb: Annotated[int, _help("Disk for decoded frames, shared by runs; 0 for none.", ge=0)] = 2048

    queue: Annotated[int, Meta(ge=1)] = 256
    """Clips that the runner takes at once; further callers wait, or are refused."""
    restart_window: Annotated[float, Meta(gt=0)] = 3600
    """In a service, ``restarts`` are allowed within any span of this many seconds."""

    quick_look: bool = False
    """For the samples: the embedded default is asked directly, about the frame before the jolt."""

    engine_mapping: EngineMapping = EngineMapping()
    delivery: Delivery = Delivery()
    runpod: PodSettings = PodSettings()
    slurm: SlurmSettings = SlurmSettings()
    grid: Grid = {}
    gates: tuple[Gate, ...] = ()

    @classmethod
    def load(cls, source: str | os.PathLike[str] | None = None, /, **settings: Unpack[Keywords]) -> Self:
        """Read an experiment by name or path, or start from nothing, and override it by keyword.

        Keywords are the flags of ``cliphive run``; one that is ``None`` is left out. A name means
        ``./experiments/NAME.toml``, else a built-in experiment; a run folder gives that run's settings.
        ``questions`` and ``tags`` may be values in place of a file. Raises ``SetupError``.
        """
        given = {
            name: os.fspath(cast("os.PathLike[str]", value)) if isinstance(value, os.PathLike) else value
            for name, value in settings.items()
            if value is not None
        }
        flags = read_settings(Experiment, given, "Settings", Path.cwd())
        stored: dict[str, object] = {}
        if source is not None:
            path = find_experiment(os.fspath(source))
            data = as_experiment(path) if path.is_dir() else read_document(path)
            stored = {"name": path.stem} | read_settings(Experiment, data, str(path), path.parent)
            keep_on_slurm(stored, flags, path)
            drop_overridden(stored, flags, builtin=path.parent == BUILTIN)
        experiment = cls(**(stored | flags))  # pyright: ignore[reportArgumentType]  (each was converted)
        experiment._check()
        return experiment

    def overridden(self, overrides: Mapping[str, object]) -> Self:
        """With other values for some settings. A table keeps its other keys. Raises ``SetupError``."""
        fields = msgspec.structs.asdict(self)
        whole = {name: merged(msgspec.to_builtins(fields[name]), new) for name, new in overrides.items()}
        typed = convert(whole, Experiment, "[grid]")
        drop_alternatives(fields, overrides)
        experiment = type(self)(**fields | {name: getattr(typed, name) for name in overrides})
        experiment._check()
        return experiment

    def save(self, path: Path) -> None:
        """Write it as JSON, which ``load`` reads back."""
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self)))

    @property
    def is_quick_look(self) -> bool:
        names_a_model = self.model or self.base_url or self.serve_cmd or self.grid
        return self.quick_look and not names_a_model and self.host in (None, "local")

    @property
    def disk_patience(self) -> float:
        """Seconds for reading one video, or for one write to the run folder."""
        return max(self.stall, 20.0)

    @property
    def slice(self) -> tuple[int, int]:
        """``shard`` as (index, count)."""
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", self.shard or "0/1")
        if match is None or int(match[1]) >= int(match[2]):
            raise SetupError(
                f"--shard {self.shard} names no slice. Write I/N with I from 0 to N-1, as in 0/4."
            )
        return int(match[1]), int(match[2])

    def _check(self) -> None:
        _ = self.slice
        places = {"--base-url": self.base_url, "--serve-cmd": self.serve_cmd}
        places["--host"] = None if self.host == "slurm" else self.host  # a job may run any server
        if len(chosen := [flag for flag, value in places.items() if value]) > 1:
            raise SetupError(f"{' and '.join(chosen)} each say where the model runs. Give only one.")
        if self.keep_warm and (self.base_url or self.host == "slurm"):
            why = "a Slurm job owns its server" if self.host == "slurm" else "--base-url starts no server"
            raise SetupError(f"--keep-warm has nothing to keep, since {why}. Leave it out.")
        if self.questions and self.engine:
            raise SetupError("--questions and --engine each say what to ask. Give only one.")
        if self.rounds > 1 and (self.slice[1] > 1 or (self.host == "slurm" and self.slurm.tasks > 1)):
            raise SetupError(
                "A round needs all clips of the one before, so it takes no slices. Use --shards."
            )
        if self.rounds > 1 and not self.gold:
            raise SetupError("--rounds reruns the clips that are not yet right, so it needs --gold.")
        if self.engine and re.match(r"https?://([^/]*@|.*\?)", self.engine, re.IGNORECASE):
            raise SetupError(
                "--engine holds a password or a query, which records would keep. Remove it, and name the "
                "variable that holds the key in [engine_mapping]."
            )
        if self.base_url is not None:
            split_urls(self.base_url)  # refuses one that holds a secret, before it is recorded


def find_experiment(source: str) -> Path:
    folders = (Path("experiments"), BUILTIN)
    for path in (Path(source).expanduser(), *(folder / f"{source}.toml" for folder in folders)):
        if is_readable_file(path) and path != BUILTIN / "rulebook.toml":
            return path.absolute()
    if os.path.isdir(folder := Path(source).expanduser()) and (run := run_at(folder)):
        return run
    if Path(source).is_dir():
        raise SetupError(
            f"{source} is a folder, not an experiment. For a folder of videos, write --clips {source}."
        )
    names = [
        path.stem for folder in folders for path in sorted(folder.glob("*.toml")) if path.stem != "rulebook"
    ]
    raise SetupError(
        f"There is no experiment {source}: no such file, no experiments/{source}.toml, and none built in. "
        + suggestion(source, names)
    )
