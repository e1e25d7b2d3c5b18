"""Containers that ``--serve-cmd`` starts. They belong to a daemon, so ending the command does not end them.

Each ``docker run`` or ``podman run`` gets a random label, by which its container is found and killed.
"""

import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from ...contracts.errors import SetupError

_ENGINE = r"(?:docker|podman)(?:\s+-[^\s;&|]+(?:\s+[^\s;&|-][^\s;&|]*)??)*"
_ASSIGNMENT = r"""\w+=(?:'[^']*'|"[^"]*"|[^\s;&|('"])*"""
_RUN = re.compile(
    r"(?:^|[;&|(\n])\s*(?:exec\s+)?"
    rf"(?P<client>(?:(?:env|sudo(?:\s+-\S+)*|{_ASSIGNMENT})\s+)*(?:[^\s=;&|(]*/)?{_ENGINE})"
    r"\s+(?:container\s+)?run(?=\s)"
)
_ANY_START = re.compile(
    rf"(?<![\w.-])(?:{_ENGINE}\s+(?:container\s+)?(?:run|start|restart|exec|compose)|(?:docker|podman)-compose)\s"
)
_KILL = (
    'while ids=$({client} ps --quiet --filter label={label}) || exit 1; [ -n "$ids" ]; '
    "do {client} kill $ids; sleep 0.2; done"
)


class Labelled(NamedTuple):
    command: str
    label: str
    kill: str
    """Shell text that kills the labelled containers, and succeeds once none runs. Empty if there are none."""


def label_containers(command: str, words: Sequence[str]) -> Labelled:
    """``words`` are those of ``command``. Raises ``SetupError`` for a container that could not be ended."""
    clients = [run["client"] for run in _RUN.finditer(command)]
    quoted = any(map(_ANY_START.search, words))  # as for ssh, which runs it on another machine
    if quoted or len(_ANY_START.findall(command)) > len(clients):
        raise SetupError(
            "--serve-cmd starts a container in a way that cliphive could not end; write it as a plain "
            "`docker run` or `podman run`, or start the server yourself and give --base-url."
        )
    label = f"cliphive-{secrets.token_hex(8)}"
    kill = "; ".join(_KILL.format(client=client, label=label) for client in dict.fromkeys(clients))
    return Labelled(_RUN.sub(rf"\g<0> --label {label}", command), label, kill)
