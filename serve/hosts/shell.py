"""A server that is started by the user's own shell command."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

from ...contracts.errors import SetupError
from ..blocking import run_blocking
from ..secrets import in_shell_text
from .command_words import option_value, split_command
from .containers import label_containers
from .process import KEY_VARIABLES, PORT, ProcessHost, require_program

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_WORDS = re.compile(
    r"\.|source|cd|pushd|export|unset|set|exec|eval|command|ulimit|umask|trap|time|if|for|while|until|case"
    r"|declare|module"
)


class ShellHost(ProcessHost):
    """The host for ``--serve-cmd``: a shell command with ``{port}`` in it. Raises ``SetupError``."""

    def __init__(
        self,
        template: str,
        *,
        log: Path | None = None,
        boot_timeout: float | None = None,
        hidden: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        if PORT not in template:
            raise SetupError(
                "--serve-cmd does not say where the port goes; write it like 'my-server --port {port}'."
            )
        self._split = split_command(template)
        # Without +B, bash would expand the commas between braces in JSON.
        shell = [bash, "+B"] if (bash := shutil.which("bash")) else ["/bin/sh"]
        command, label, kill = label_containers(_on_loopback(template, self._split), self._split)
        super().__init__(
            [*shell, "-c", command],
            log=log,
            boot_timeout=boot_timeout,
            env=env,
            hidden=[*hidden, *in_shell_text(template)],
        )
        self._key = self._own_key() or self._key
        self._label, self._cleanup = label, [*shell, "-c", kill] if kill else []

    async def prepare(self) -> None:
        program = next((word for word in self._split if not _ASSIGNMENT.match(word)), "")
        # Anything less plain is left to the shell, whose complaint then shows in the log.
        plain = re.fullmatch(r"[\w./+-]+", program) and not _SHELL_WORDS.fullmatch(program)
        if plain and not any(word.startswith("PATH=") for word in self._split):
            await run_blocking(require_program, program)
        if trouble := await self._kill_containers():  # there are none yet, so this only lists
            raise SetupError(
                "--serve-cmd starts a container, but containers cannot be listed, so it could not be ended; "
                f"make `docker ps` or `podman ps` work in this shell first. {trouble}"
            )

    def _words(self) -> list[str]:
        return self._split

    def _own_key(self) -> str | None:
        """The key that the command gives its server, which then wins over ours."""
        key = option_value(self._split, "--api-key", *KEY_VARIABLES)
        if key is None:
            return None
        with suppress(KeyError, ValueError):
            if "`" not in key:
                return Template(key).substitute(self._environment())
        raise SetupError(
            "The API key in --serve-cmd is computed or comes from a variable that is not set; "
            "leave it out, and the server gets one through VLLM_API_KEY and LLAMA_API_KEY."
        )


def _on_loopback(template: str, words: Sequence[str]) -> str:
    """``vllm serve`` listens everywhere unless told, and its key does not guard every route."""
    if option_value(words, "--host", "--config", "--uds") is not None:
        return template
    # Only where the shell itself runs it: in a container, loopback would be out of our reach.
    start = r"(?:^|[;&|(\n])\s*(?:(?:exec|env|\w+=\S*)\s+)*(?:[^\s=]*/)?vllm\s+serve\s"
    return re.sub(rf"({start}(?:\\\n|[^;&|\n])*?)(?<=\s)(--port[ =])", r"\1--host 127.0.0.1 \2", template)
