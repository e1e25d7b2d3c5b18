"""``cliphive label``."""

import os
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from ...contracts.errors import SetupError
from ...serve.engine import DecisionTree, EmbeddedEngine
from ..batch.default_folder import default_folders
from ..experiment import Experiment
from ..folder.read import runs_in
from ..inputs import Known, load_columns
from ..inputs.kept_gold import kept_base
from ..labelling.editor import Editor
from ..labelling.label_page import LabelPage
from ..labelling.routes import label_routes
from ..labelling.store import Store, labeler_name, make_labels_folder
from ..prepare import Files, clip_paths, open_questions
from ..viewer.media import MediaFiles
from ..viewer.page import render
from ..viewer.server import open_site
from .common_flags import Columns, Ids


def label(
    experiment: str | None = None,
    /,
    *,
    clips: str | None = None,
    questions: str | None = None,
    gold: str | None = None,
    labeler: str | None = None,
    ids: Ids = None,
    tags: str | None = None,
    engine: str | None = None,
    language: str | None = None,
    columns: Columns = None,
    port: int = 0,
) -> None:
    """Label clips by keyboard in a browser. Only the questions that matter are asked, and no model starts.

    Parameters
    ----------
    experiment
        As for `run`, or a run folder. A run's answer is shown once you have given yours.
    clips
        Folder of videos, searched at any depth, or one video.
    questions
        Questions file, or a rulebook with charts.
    gold
        The gold to add to, which is made if it is new. Default: the experiment's.
    labeler
        The name that your labels are kept under. Default: your login name.
    tags
        Questions file asked beside those.
    engine
        A rulebook, an engine's URL, or 'sample' (the default).
    language
        That of a rulebook's questions, such as en or ko.
    port
        The loopback port to serve on. 0 takes a free one.
    """
    chosen = Experiment.load(
        experiment,
        clips=clips,
        questions=questions,
        gold=gold,
        ids=ids,
        tags=tags,
        engine=engine,
        language=language,
        columns=columns,
    )
    if chosen.gold is None:
        raise SetupError("Labels need a place. Give --gold: a new folder, or the gold that you have.")
    if chosen.clips is None:
        raise SetupError(
            "No clips are given. Give --clips FOLDER, or try: cliphive label probe12 --gold gold."
        )
    files, media = Files(), MediaFiles()
    with start_blocking_portal("asyncio") as portal:  # the server's threads ask an engine through it
        paths = portal.call(clip_paths, chosen, files)
        with portal.wrap_async_context_manager(open_questions(chosen, paths, files)) as asked:
            ledger, leader = asked.ledger, asked.engine
            tree = DecisionTree(ledger, partial(portal.call, leader.evaluate)) if leader else None
            known = Known(
                paths,
                (*ledger.questions, *asked.tags.questions),
                folder=Path(chosen.clips),
                charts=tree.charts if tree else (),
            )
            base = partial(kept_base, Path(chosen.gold), load_columns(chosen.columns), known)
            store = Store(Path(chosen.gold), base, known, labeler_name(labeler))
            titles = leader.explain([]).titles if isinstance(leader, EmbeddedEngine) else {}
            editor = Editor(store, tree, {tag.id for tag in asked.tags.questions}, titles, chosen.language)
            page = LabelPage(paths, ledger.observation_rules, _runs_of(chosen), media.add_video)
            routes = label_routes(lambda: editor, page.editable)
            with open_site(render("Label", "label.js"), routes, media, port) as (server, url):
                if os.path.isdir(store.gold) or os.path.isfile(store.gold):
                    store.refresh()  # so that nothing is added to gold that cannot be read
                make_labels_folder(store.gold)
                kept = f"Labels are saved at once in {store.folder}, as {store.labeler}'s."
                print(f"Serving at {url} until Ctrl-C.\n{kept}", flush=True)
                server.serve_forever()
    raise KeyboardInterrupt  # which the server caught


def _runs_of(experiment: Experiment) -> list[Path]:
    """Those in its ``out``, or else in its default folders, the latest first."""
    folders = [Path(experiment.out)] if experiment.out else default_folders(experiment)
    return [run for folder in folders for run in runs_in(folder)]
