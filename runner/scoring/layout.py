"""A report as plain tables and notes, and its three forms: terminal, Markdown and JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from .rates import Accuracy, Difference, Interval, Rate

_JSON_PIECE = 2**16
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?=\s)")
_STYLES = {"go": "green", "no-go": "red"} | dict.fromkeys(
    ("B is higher", "B is lower", "higher", "lower"), "bold"
)


@dataclass(frozen=True)
class Note:
    text: str
    style: str = ""


@dataclass(frozen=True)
class Table:
    """The first heading is the table's title. A table with no rows is not shown."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)
    """The columns of words; the others hold figures."""
    notes: Sequence[str] = ()
    long_names: bool = False
    """A first cell that leaves the figures no room gets a line of its own."""


Block = Note | Table


def command(text: str) -> Note:
    """It is to be pasted, so it is never wrapped or escaped."""
    return Note(text, "command")


def percent(share: float | None, total: int = 0) -> str:
    """With two decimals once one would not tell neighbouring counts apart."""
    return "-" if share is None else f"{share:.{2 if total > 1000 else 1}%}"


def span(interval: Interval | None) -> str:
    return "-" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}".replace("%", "", 1)


def fraction(count: int, total: int) -> str:
    return f"{count:,}/{total:,}"


def in_words(rate: Rate) -> str:
    if not rate.total:
        return "nothing to count"
    figure = f"{rate.count:,} of {rate.total:,}, {percent(rate.rate, rate.total)}"
    beside = f"; blind {percent(rate.blind)}" if isinstance(rate, Accuracy) else ""
    return f"{figure} (95% interval {span(rate.ci95)}{beside})"


def rate_table(title: str, rates: Iterable[tuple[str, Rate]], notes: Sequence[str] = ()) -> Table:
    """Rates with nothing to count are left out."""
    counted = [(name, rate) for name, rate in rates if rate.total]
    largest = max((rate.total for _, rate in counted), default=0)
    rows = [
        (name, fraction(rate.count, rate.total), percent(rate.rate, largest), span(rate.ci95))
        for name, rate in counted
    ]
    header = (title, "count", "rate", "95% interval")
    blind = [percent(rate.blind) if isinstance(rate, Accuracy) else "" for _, rate in counted]
    if any(blind):
        header, rows = (*header, "blind"), [(*row, cell) for row, cell in zip(rows, blind, strict=True)]
    return Table(header, rows, notes=notes)


def points(gap: Difference) -> tuple[str, str, str]:
    """The difference, its interval and the smallest detectable one, in percentage points."""
    if gap.difference is None or gap.ci95 is None or gap.detectable is None:
        return "-", "-", "-"
    low, high = (bound * 100 for bound in gap.ci95)
    return f"{gap.difference * 100:+.1f}", f"{low:+.1f} to {high:+.1f}", f"{gap.detectable * 100:.1f}"


def _plain(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _shown(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if isinstance(block, Note) or block.rows]


def _rich_table(block: Table) -> RichTable:
    table = RichTable(box=None, pad_edge=False, header_style="dim")
    for number, heading in enumerate(block.header):
        widest = max(len(row[number]) for row in block.rows)
        table.add_column(
            Text(_plain(heading), "not dim bold" if number == 0 else ""),
            justify="left" if number in block.left else "right",
            overflow="fold",
            no_wrap=number not in block.left and widest < 18 and len(block.header) < 8,
            # Tables of rates line up with each other.
            min_width={0: 35, 1: 11, 2: 6, 3: 14}.get(number)
            if block.header[1:3] == ("count", "rate")
            else None,
        )
    for row in block.rows:
        table.add_row(*(Text(_plain(cell), _STYLES.get(cell, "")) for cell in row))
    return table


@dataclass(frozen=True)
class _LongNames:
    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [list(map(_plain, row)) for row in (self.table.header, *self.table.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        room = options.max_width - sum(width + 2 for width in widths[1:])
        widths[0] = max((cell_len(row[0]) for row in rows if cell_len(row[0]) <= room), default=0)
        for row in rows:
            styles = (
                ["bold", *["dim"] * len(row)] if row is rows[0] else [_STYLES.get(cell, "") for cell in row]
            )
            cells = [Text(cell, style) for cell, style in zip(row, styles, strict=False)]
            if cell_len(row[0]) > room:
                yield cells[0]
                cells[0] = Text()
            for number, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                cell.align("left" if number in self.table.left else "right", width)
            yield Text("  ").join(cells)


def to_terminal(blocks: Iterable[Block]) -> RenderableType:
    parts: list[RenderableType] = []
    after_table = False
    for block in _shown(blocks):
        if parts and (after_table or isinstance(block, Table)):
            parts.append(Text())
        after_table = isinstance(block, Table)
        if isinstance(block, Table):
            parts += [
                _LongNames(block) if block.long_names else _rich_table(block),
                *(Text(_plain(note), "dim") for note in block.notes),
            ]
        elif block.style == "command":
            parts.append(Text(f"  {_plain(block.text)}", no_wrap=True, overflow="ignore"))
        else:
            parts.append(Text(_plain(block.text), block.style))
    return Group(*parts)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: f"\\{match[0]}", _plain(text).strip())


def to_markdown(blocks: Iterable[Block]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts: list[str] = []
    for block in _shown(blocks):
        if isinstance(block, Note) and block.style == "command":
            parts.append(f"    {_plain(block.text)}")
        elif isinstance(block, Note):
            parts.append(f"**{_escaped(block.text)}**" if block.style == "bold" else _escaped(block.text))
        else:
            rule = line(":--" if number in block.left else "--:" for number in range(len(block.header)))
            head, *rows = (line(map(_escaped, row)) for row in (block.header, *block.rows))
            parts += ["\n".join([head, rule, *rows]), *map(_escaped, block.notes)]
    return "\n\n".join(parts)


def to_json(value: object) -> Iterator[str]:
    """In pieces, since that of a large run would take several times its size as one string."""
    return chain(_indented(msgspec.Raw(msgspec.json.encode(value)), "\n"), "\n")


def _indented(data: msgspec.Raw, newline: str) -> Iterator[str]:
    opening = chr(memoryview(data)[0])
    if len(data) < _JSON_PIECE or opening not in "[{":
        yield msgspec.json.format(data).decode().replace("\n", newline)
        return
    parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    for number, (key, part) in enumerate(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        name = f"{msgspec.json.encode(key).decode()}: " if isinstance(key, str) else ""
        yield f"{',' if number else opening}{newline}  {name}"
        yield from _indented(part, newline + "  ")
    yield newline + ("}" if opening == "{" else "]")
