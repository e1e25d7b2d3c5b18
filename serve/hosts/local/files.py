"""Where the embedded server and its models are kept, and which files make up a model."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ....contracts.errors import SetupError
from ...cache_folder import cache_folder

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
CONVERTED = {DEFAULT_MODEL: (2.0, 1.7), "HuggingFaceTB/SmolVLM2-256M-Video-Instruct": (1.0, 0.8)}
"""The models that we convert ourselves, with their GB as downloaded and as kept."""
LLAMA_BUILD = 9222
READY = ".ready"
"""Written last into a folder that set-up fills. Without it, the folder is an interrupted attempt."""
UNAVAILABLE = ".unavailable"
"""In the server's folder: our build could not be installed, so the user's own stands in."""

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
_LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")


def server_folder() -> Path:
    return cache_folder() / f"llama.cpp-{LLAMA_BUILD}"


def model_folder(repository: str) -> Path:
    return cache_folder() / "models" / re.sub("[/:]", "--", repository)


def find_server(model: str) -> Path | None:
    """The user's own llama-server, else ours if it is installed.

    A model that we convert runs on ours, since other builds may tile its frames and so double their cost.
    """
    own = shutil.which("llama-server")
    if own and (model not in CONVERTED or (server_folder() / UNAVAILABLE).exists()):
        return Path(own)
    ours = server_folder() / "bin" / "llama-server"
    return ours if (server_folder() / READY).exists() and ours.exists() else None


def names_file(model: str) -> bool:
    """Whether ``model`` is a GGUF file rather than a hub repository. Raises ``SetupError`` if neither."""
    if model.lower().endswith(".gguf"):
        return True
    if _REPOSITORY.fullmatch(model):
        return False
    raise SetupError(
        f"The local host cannot run {model!r}; give --model a .gguf file or a hub repository such as "
        "OWNER/NAME-GGUF, or name the model's server with --base-url, --serve-cmd or --host."
    )


def find_model(model: str) -> tuple[Path, Path] | None:
    """The text and vision files, or None if a repository is yet to be downloaded. Raises ``SetupError``."""
    if names_file(model):
        return _with_projector(Path(model).expanduser().absolute())
    folder = model_folder(model)
    try:
        text, vision = (folder / name for name in (folder / READY).read_text("utf-8").splitlines())
    except (OSError, ValueError):
        return None
    return (text, vision) if text.is_file() and vision.is_file() else None


def choose_files(model: str, names: Iterable[str]) -> tuple[list[str], str]:
    """From a repository's files, the parts of one text model and its projector. Raises ``SetupError``."""
    repository, _, wanted = model.partition(":")
    ggufs = sorted(name for name in names if name.lower().endswith(".gguf"))
    projectors = [name for name in ggufs if _is_projector(name)]
    texts = [name for name in ggufs if not _is_projector(name) and not _LATER_PART.search(name)]
    if not texts or not projectors:
        raise SetupError(
            f"{repository} has no GGUF vision model (a .gguf file and an mmproj file); name a repository "
            "that has, or run this one with --host vllm."
        )
    text = _with_tag(texts, [wanted] if wanted else ["Q4_K_M", "Q8_0"])
    if text is None and wanted:
        raise SetupError(f"{repository} has no {wanted} file; choose the tag of one of {', '.join(texts)}.")
    text = text or texts[0]
    stem = re.sub(r"-00001-of-\d{5}\.gguf$", "", text)
    parts = [
        text,
        *(name for name in ggufs if _LATER_PART.search(name) and _LATER_PART.sub("", name) == stem),
    ]
    return parts, _with_tag(projectors, ["Q8_0", "F16"]) or projectors[0]


def _is_projector(name: str) -> bool:
    return "mmproj" in PurePosixPath(name).name.lower()


def _with_tag(names: list[str], tags: list[str]) -> str | None:
    patterns = [re.compile(rf"(?<![a-z0-9]){re.escape(tag)}[.-]", re.IGNORECASE) for tag in tags]
    return next((name for pattern in patterns for name in names if pattern.search(name)), None)


def _with_projector(text: Path) -> tuple[Path, Path]:
    try:
        with text.open("rb") as file:
            if file.read(4) != b"GGUF" or _is_projector(text.name):
                raise SetupError(f"{text} is not a GGUF text model; give --model the model's main file.")
        beside = sorted(p for p in text.parent.iterdir() if p.suffix == ".gguf" and _is_projector(p.name))
    except OSError as error:
        raise SetupError(f"{text} cannot be read ({error.strerror}); check --model.") from error
    if not beside:
        raise SetupError(f"{text} has no mmproj file beside it, so it cannot see; put its own there.")
    # A folder may hold several models, so take the projector whose name is most like the model's.
    return text, max(beside, key=lambda path: len(_words(path) & _words(text)))


def _words(path: Path) -> set[str]:
    """Quantisation tags are left out, since unrelated models share them."""
    return set(re.split(r"[-.]", re.sub(r"\b(i?q\d\w*|b?f\d\d)\b", "", path.stem.lower()))) - {""}
