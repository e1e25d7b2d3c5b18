"""The study's table: its rows and their names, what may be paired, and reruns of lost clips."""

import gc
import json
import shlex
import shutil
import weakref
from pathlib import Path

import msgspec
import pytest
from rich.console import Console

from cliphive.contracts.base import digest
from cliphive.contracts.errors import SetupError
from cliphive.runner import compare
from cliphive.runner.folder.order import note_order
from cliphive.runner.inputs import shapes
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine
from cliphive.runner.scoring.judge import Judge
from cliphive.runner.scoring.layout import to_terminal
from cliphive.runner.scoring.sources import find_sources
from cliphive.runner.scoring.study import score_study
from cliphive.runner.scoring.study_report import study_blocks

from tests.support.runs import Clip, Turn, confirmed, ledger_of, write_run
from tests.support.samples import GOLD, edited_gold, perfect_but

CLIPS = [f"c{n:02}" for n in range(30)]
RELEASED = Path(__file__).parents[2] / "data" / "released-v1"


@pytest.fixture(autouse=True)
def gold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{clip},{q},rain,A,{group}" for clip in CLIPS for q, group in (("q1", "sky"), ("q2", "road"))]
    Path("gold.csv").write_text("\n".join(["clip,question,value,chart,group", *rows]))


def run_with(path, right=10, clips=CLIPS, **options):
    made = {
        clip: Clip(
            [Turn(q, "rain" if n < right else "snow") for q in ("q1", "q2")], confirmed("AB"[n >= right])
        )
        for n, clip in enumerate(CLIPS)
        if clip in clips
    }
    return write_run(
        path, made, **{"ledger": ledger_of(dict.fromkeys(("q1", "q2"), ("rain", "snow")))} | options
    )


def write_answers(path, *runs):
    """Each run is (model, strategy, how many clips are right)."""
    rows = [
        f"{model},{strategy},{clip},{q},{'rain' if n < right else 'snow'}"
        for model, strategy, right in runs
        for n, clip in enumerate(CLIPS)
        for q in ("q1", "q2")
    ]
    Path(path).write_text("\n".join(["model,strategy,clip,question,value", *rows]))


def study(*paths, gold="gold.csv", by=None):
    sources = find_sources(map(Path, paths))
    with Judge([source.path for source in sources], gold) as judge:
        return score_study(sources, judge, by)


def names(*paths):
    return [cell.name for cell in study(*paths).grid]


BASE = {"prompts": "g3@aaaaaaaa", "fps": 4.0, "language": "en", "profile": "p1", "max_tokens": 1024}
B = {"model": "b", "profile": "p2", "max_tokens": 4096}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            [
                {"prompts": "g2@bbbbbbbb"},
                {"prompts": "g1@cccccccc"},
                {"fps": 8.0},
                {"n": 5, "temperature": 0.7},
            ],
            ["base", "prompts=g2", "prompts=g1", "fps=8", "n=5"],
        ),
        (
            [{"language": "ko", "prompts": "g3@bbbbbbbb"}, {"rotate": True}],
            ["base", "language=ko", "rotate=true"],
        ),
        ([{"language": "ko", "prompts": "g2@bb"}], ["prompts=g3 language=en", "prompts=g2 language=ko"]),
        ([{"fps": 0.5}], ["fps=4", "fps=0.5"]),
        ([{"prompts": "g3@bbbbbbbb"}], ["prompts=g3@aaaaaa", "prompts=g3@bbbbbb"]),
        (
            [{"strategy": "direct"}, B, B | {"strategy": "direct"}],
            [f"model={m} strategy={s}" for m in ("model-a", "b") for s in ("staged", "direct")],
        ),
        (
            [{"fps": 8.0}, *({"strategy": "own@abcdef", "parameters.cap": cap} for cap in (8, 16))],
            ["base", "fps=8", "strategy=own cap=8", "strategy=own cap=16"],
        ),
        (
            [{"experiment": {"concurrency": 4}}, {"experiment": {"stall": 9, "grid": {"stall": [9]}}}],
            ["base", "concurrency=4", "stall=9"],
        ),
        ([{}, {"experiment": {"base_url": "http://127.0.0.1:9"}}], ["0", "1", "2"]),
        ([{"fps": 8.0}, {"fps": 8.0}], ["fps=4", "fps=8 (1)", "fps=8 (2)"]),
    ],
)
def test_rows_are_named_by_the_settings_that_differ(cells, expected):
    for number, cell in enumerate([{}, *cells]):
        settings = {"concurrency": None, "stall": 300} | cell.get("experiment", {})
        run_with(f"grid/{number}", clips=CLIPS[:2], **BASE | cell | {"experiment": settings})
    assert names("grid") == expected


def test_a_setting_that_no_name_shows_is_not_hidden():
    found = study(run_with("a", **BASE), run_with("b", **BASE | B))
    assert found.notes == ["These differ too: max_tokens (with model)."]
    assert found.grid[1].settings["max_tokens"] == "4096"


def test_the_base_is_the_first_source_or_the_grids_first_cell():
    for seed, name in enumerate("abc"):
        run_with(f"grid/{name}", seed=seed)
    note_order(Path("grid"), ["c", "a", "b"])
    assert names("grid") == ["seed=2", "seed=0", "seed=1"]
    assert names("grid/b", "grid") == ["seed=1", "seed=2", "seed=0"]


@pytest.mark.parametrize("verb", ["score", "compare"])
def test_the_table_in_each_form(command, verb):
    run_with("grid/a", 5, strategy="direct")
    run_with("grid/b", 25, wall=90)
    write_answers("grid/api.csv", ("gpt", "direct", 5))
    flags = (verb, "grid", "--gold", "gold.csv", "--by", "group")
    base, cell, api = json.loads(command(*flags, "--json").out)["grid"]
    assert (base["differences"], list(api["differences"]), cell["wall_seconds"]) == ({}, ["items"], 90)
    gap, alone = cell["differences"]["items"], compare("grid/a", "grid/b", gold="gold.csv").items
    assert gap["difference"] == alone.difference == pytest.approx(20 / 30)
    assert 0 < gap["ci95"][0] < alone.ci95[0] < alone.ci95[1] < gap["ci95"][1]
    assert cell["confusions"][0] == {"question": "q1", "gold": "rain", "said": "snow", "base": 25, "cell": 5}
    lines = [" ".join(line.split()) for line in command(*flags).out.splitlines()]
    low, high = (f"{100 * bound:+.1f}" for bound in gap["ci95"])
    assert f"strategy=staged 50/60 83.3% 100.0% +66.7 {low} to {high} higher" in lines
    assert "strategy=staged 83% (+67*) 83% (+67*)" in lines
    assert "strategy=staged q1: snow for rain 25 5" in lines
    assert "| model=gpt strategy=direct | 10/60 | 16.7% |" in command(*flags, "--markdown").out


def test_a_narrow_screen_breaks_no_name_or_figure():
    models = [f"nvidia/Cosmos-Reason2-{size}B-한국어" for size in range(10)]
    write_answers("api.csv", *((model, "rolling-summary", 3 * n) for n, model in enumerate(models)))
    console = Console(width=80)
    with console.capture() as page:
        console.print(to_terminal(study_blocks(study("api.csv"))))
    lines = page.get().splitlines()
    figures = lines[lines.index(f"model={models[9]} strategy=rolling-summary") + 1].split()
    assert (figures[:4], figures[-1]) == (["54/60", "90.0%", "100.0%", "+90.0"], "higher")


def test_a_file_gives_a_row_for_each_model_and_strategy(command):
    write_answers("api.csv", ("gpt", "rf", 3), ("gpt", "vis", 6), ("gemini", "", 9))
    found = json.loads(command("score", "api.csv", "--gold", "gold.csv", "--json").out)["grid"]
    assert [(cell["name"], cell["accuracy"]["count"]) for cell in found] == [
        ("model=gpt strategy=rf", 6),
        ("model=gpt strategy=vis", 12),
        ("model=gemini", 18),
    ]


def test_a_file_is_parsed_once_however_many_runs_it_holds(monkeypatch):
    write_answers("api.csv", *((f"m{n}", "rf", n) for n in range(5)))
    opened, load = [], shapes.load_document
    monkeypatch.setattr(
        shapes, "load_document", lambda path, *more: opened.append(path.name) or load(path, *more)
    )
    assert (len(study("api.csv").grid), opened.count("api.csv")) == (5, 1)


def test_a_question_called_model_names_no_run(command):
    Path("cars.csv").write_text("clip,question,value\na,model,sedan\nb,model,van\n")
    Path("said.csv").write_text("clip,model\na,sedan\nb,van\n")
    assert json.loads(command("score", "said.csv", "--gold", "cars.csv", "--json").out)["items"]["total"] == 2


def test_no_file_in_a_grids_folder_is_passed_over_in_silence(command):
    run_with("grid/a")
    run_with("grid/b", seed=1)
    Path("grid/all.csv").write_text(command("export", "grid", "--format", "csv").out, "utf-8")
    shutil.copy("gold.csv", "grid/gold.csv")
    Path("grid/budget.csv").write_text("pod,usd\na,3\n")
    Path("grid/empty.json").touch()
    Path("grid/other.csv").write_text("clip,question,value\nelsewhere,q1,rain\n")
    Path("grid/mine.csv").write_text("clip,question,value\nc00,q1,rain\n")
    found = study("grid", gold="grid/gold.csv")
    assert [cell.name for cell in found.grid] == ["seed=0", "seed=1", "mine.csv"]
    assert found.notes == [
        "grid/all.csv is an export of runs that have their own rows.",
        "grid/gold.csv is the study's gold, so it has no row.",
    ]
    left_out = [warning.split()[0] for warning in found.warnings if "has no row" in warning]
    assert left_out == ["grid/budget.csv", "grid/empty.json", "grid/other.csv"]
    for sources in (("grid/budget.csv", "grid"), ("grid", "grid/budget.csv")):
        assert command("score", *sources, "--gold", "gold.csv").status == 2


def test_a_cell_that_shares_nothing_costs_the_others_nothing():
    found = study(
        run_with("a", clips=CLIPS[:9]), run_with("b", clips=CLIPS[9:], seed=1), run_with("c", seed=2)
    )
    assert [bool(cell.differences) for cell in found.grid] == [False, False, True]
    assert any(warning.startswith("seed=1: No answer") for warning in found.warnings)


def test_only_the_base_and_one_cell_are_held(monkeypatch):
    held, most, read = [], [], Judge.facts_of

    def watched(*arguments, **options):
        gc.collect()
        most.append(sum(each() is not None for each in held))
        held.append(weakref.ref(facts := read(*arguments, **options)))
        return facts

    monkeypatch.setattr(Judge, "facts_of", watched)
    study(*(run_with(f"grid/{seed}", seed=seed) for seed in range(4)), by="group")
    assert most == [0, 1, 1, 1]


def test_a_released_grid_scores_as_it_did():
    found = study(RELEASED / "grid", gold=RELEASED / "gold.csv")
    assert [cell.name for cell in found.grid] == ["strategy=direct", "strategy=staged"]
    for cell in found.grid:
        then = json.loads(Path(cell.source, "score.json").read_bytes())["items"]
        assert (cell.accuracy.count, cell.accuracy.total) == (then["correct"], then["total"])


def on_rulebook(name, language="en", edit=None):
    """A run of right answers on the sample rulebook, with one text in it replaced."""
    text = SAMPLE_RULEBOOK.read_text("utf-8")
    assert not edit or edit[0] in text
    (path := Path(f"{name}.toml" if edit else "old.toml")).write_text(
        text.replace(*edit, 1) if edit else text, "utf-8"
    )
    engine = load_engine(path, language)
    settings = {"engine": str(path.absolute()), "language": language}
    options = {"charts": engine.decide([]).candidates, "experiment": settings, "language": language}
    run = write_run(name, perfect_but(), ledger=engine.snapshot, **options)
    shutil.copy(path, run / "rulebook.toml")
    manifest = json.loads((run / "manifest.json").read_bytes())
    (run / "manifest.json").write_text(json.dumps(manifest | {"rulebook_hash": digest(path.read_bytes())}))
    return run


def rewording(language):
    text = load_engine(SAMPLE_RULEBOOK, language).snapshot.questions[0].text
    return text, f"{text} Really?"


class TestWhatIsComparable:
    def test_two_languages_of_one_rulebook(self):
        runs = on_rulebook("en"), on_rulebook("ko", "ko")
        found = compare(*runs, gold=GOLD)
        assert (found.axes, found.warnings, found.items.difference) == ({"language": ("en", "ko")}, [], 0)
        assert [cell.name for cell in study(*runs, gold=GOLD).grid] == ["language=en", "language=ko"]

    def test_engines_that_differ_in_a_chart(self):
        runs = (
            on_rulebook("old"),
            on_rulebook("new", edit=("when = [", 'when = ["q_counterpart_type == car", ')),
        )
        found = compare(*runs, gold=GOLD)
        assert (found.axes, found.verdicts["match"].total) == ({"engine": ("old.toml", "new.toml")}, 12)
        assert [cell.name for cell in study(*runs, gold=GOLD).grid] == ["engine=old.toml", "engine=new.toml"]

    @pytest.mark.parametrize(
        ("languages", "reworded", "is_refused"),
        [("en en", "en", True), ("ko ko", "ko", True), ("en en", "ko", False), ("en ko", "ko", False)],
    )
    def test_a_rewording_counts_unless_a_rulebook_has_the_other_runs_words(
        self, languages, reworded, is_refused
    ):
        first, second = languages.split()
        runs = on_rulebook("a", first), on_rulebook("b", second, rewording(reworded))
        if is_refused:
            with pytest.raises(SetupError, match=r"ask different questions: q_\w+ \(reworded\)\."):
                study(*runs, gold=GOLD)
        else:
            assert compare(*runs, gold=GOLD).items.total > 100

    def test_a_question_reworded_in_both_languages_is_another(self):
        runs = on_rulebook("a", "en", rewording("ko")), on_rulebook("b", "ko", rewording("en"))
        with pytest.raises(SetupError, match="reworded"):
            compare(*runs, gold=GOLD)

    def test_other_options_are_refused_and_other_questions_left_unpaired(self):
        def asking(name, language="en", **values):
            return run_with(name, ledger=ledger_of(values, version=name), language=language)

        both = ("rain", "snow")
        base = asking("a", q1=both, q2=both)
        with pytest.raises(SetupError, match=r"q2 \(other options\)"):
            compare(base, asking("b", "ko", q1=both, q2=(*both, "hail")), gold="gold.csv")
        more = compare(base, asking("c", q1=both, q2=both, q3=both), gold="gold.csv")
        assert more.warnings == ["Only one of a and c has q3, so that is not paired."]
        assert "taken to mean the same" in study(base, asking("d", "ko", q1=both, q2=both)).warnings[0]

    def test_options_whose_labels_changed_places_are_refused(self):
        def lettered(name, *labels):
            ledger = msgspec.to_builtins(ledger_of({"q1": ("rain", "snow")}, version=name))
            for option, label in zip(ledger["questions"][0]["options"], labels, strict=True):
                option["label"] = label
            return run_with(name, ledger=msgspec.convert(ledger, type(ledger_of({}))))

        with pytest.raises(SetupError, match="reworded"):
            compare(lettered("a", "wet", "white"), lettered("b", "white", "wet"), gold="gold.csv")

    @pytest.mark.parametrize("verb", ["compare", "score"])
    def test_exclusions_and_the_version_of_gold_are_listed(self, command, tmp_path, verb):
        gold = edited_gold(tmp_path / "edited", s03={"excluded": "policy"})
        runs = on_rulebook("en"), on_rulebook("ko", "ko")
        found, lines = compare(*runs, gold=gold), command(verb, *runs, "--gold", gold).out.splitlines()
        assert found.runs[1].excluded == {"policy": ["s03"]}
        assert "Excluded as policy (1): s03." in lines
        assert any(line.endswith(f"gold {found.gold_version}") for line in lines)


class TestRerunsOfLostClips:
    def rerun(self, name, right, **axes):
        settings = {"rerun_lost": str(Path("my base").absolute())}
        return run_with(
            name, right, CLIPS[10:], experiment=settings, **{"seed": 3, "temperature": 0.7} | axes
        )

    @pytest.fixture(autouse=True)
    def base(self, gold):
        run_with(
            "my base", 10, seed=3, temperature=0.7, experiment={"gold": str(Path("gold.csv").absolute())}
        )

    @pytest.mark.parametrize("verb", ["compare", "score"])
    @pytest.mark.parametrize("form", [(), ("--markdown",), ("--json",)])
    def test_no_gain_is_claimed_and_the_control_can_be_pasted(self, command, verb, form):
        found = command(verb, "my base", self.rerun("new", 30, n=5), *form)
        text = found.out + found.err
        assert "can only improve" in " ".join(text.split())
        assert "higher" not in text
        assert "gold clips" not in text
        run = ["cliphive", "run", "my base", "--rerun-lost", "my base", "--seed", "4"]
        lines = [shlex.split(line) for line in text.splitlines() if line.strip().startswith("cliphive")]
        control = "runs/my base-control"
        assert lines == [[*run, "--out", control], ["cliphive", "compare", control, "new"]]

    def test_in_either_order_and_after_a_move(self):
        new = self.rerun("new", 30, n=5)
        assert compare(new, "my base", gold="gold.csv").items.conclusion == "no fair test"
        Path("copied").mkdir()
        found = compare(Path("my base").rename("copied/my base"), new, gold="gold.csv")
        assert found.items.conclusion == "no fair test"
        assert "--rerun-lost 'copied/my base'" in found.fair_test[0]

    def test_two_reruns_of_the_same_clips_compare_fairly(self):
        control, new = self.rerun("control", 12, seed=4), self.rerun("new", 30, n=5)
        found = compare(control, new, gold="gold.csv")
        assert (found.items.conclusion, found.fair_test, found.warnings) == ("B is higher", [], [])
        table = study("my base", control, new)
        assert [cell.name for cell in table.grid] == ["base", "seed=4 (lost clips)", "n=5 (lost clips)"]
        assert table.fair_test == ["cliphive compare control new"]

    @pytest.mark.parametrize(
        ("temperature", "seed", "advice"), [(0.7, 3, "fresh --seed"), (0, 4, "all clips"), (0.7, 4, None)]
    )
    def test_a_control_that_repeats_the_lost_calls_is_none(self, temperature, seed, advice):
        shutil.rmtree("my base")
        run_with("my base", 10, seed=3, temperature=temperature)
        control = self.rerun("control", 10, seed=seed, temperature=temperature)
        table = study(control, self.rerun("new", 30, n=5, temperature=temperature))
        assert table.grid[1].differences["items"].conclusion == ("no fair test" if advice else "B is higher")
        assert [advice in each for each in table.warnings] == ([True] if advice else [])

    def test_a_later_round_is_a_rerun_too(self):
        first, second = run_with("r/round-1"), run_with("r/round-2", 30, CLIPS[10:], seed=1)
        found = compare(first, second, gold="gold.csv")
        assert (found.items.conclusion, len(found.warnings)) == ("no fair test", 1)

    @pytest.mark.parametrize(("settings", "is_warned"), [({}, True), ({"ids": "c00,c01"}, False)])
    def test_only_a_subset_that_nobody_chose_is_warned_of(self, command, settings, is_warned):
        part = run_with("part", clips=CLIPS[:2], experiment=settings)
        for words in (("score", part), ("score", "my base", part), ("compare", "my base", part)):
            assert ("2 of 30 gold clips" in command(*words, "--gold", "gold.csv").out) == is_warned
