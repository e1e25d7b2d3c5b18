"""The flags that several commands have in common, each described once."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative="", show_default=False)]

Gold = Annotated[Path | None, Parameter(help="The right answers. Default: those that the run was given.")]
Json = Annotated[Flag, Parameter(help="Print every measure as JSON.")]
Markdown = Annotated[Flag, Parameter(help="Print the whole report as Markdown.")]
Ids = Annotated[
    str | None, Parameter(help="Only these clips: ids separated by commas, or a file that lists them.")
]
By = Annotated[
    str | None, Parameter(help="Break the figures down by group, question, party, chart, or a tag's id.")
]
Shortlist = Annotated[
    Flag, Parameter(help="Also score ranked shortlists of charts, each calibrated on the other clips' gold.")
]
Columns = Annotated[
    str | None,
    Parameter(help="What your files call each field: a preset's name, or a file with the mapping."),
]
Engine = Annotated[
    str | None,
    Parameter(
        help="Take verdicts from this rulebook, URL or 'sample'. Default: those that the run recorded."
    ),
]
