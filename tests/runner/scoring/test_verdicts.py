"""Verdicts on the sample: the ratio, another engine, blame, the blind baseline, and typos in gold."""

import json

import anyio
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import compare, score
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.scoring.rounds import clips_to_retry

from tests.support.engines import served
from tests.support.runs import Clip, Turn, confirmed, labels, make_gold, write_run
from tests.support.samples import ENGINE, GOLD, SAMPLE, TRUTH, edited_gold, interview, perfect_but, sample_run
from tests.support.viewing import viewed

POSITION = ("q_relative_position", None)
OWN_MOVE = ("q_maneuver", "self")
AHEAD = {POSITION: "ahead"}


def counts(rate):
    return rate.count, rate.total


def answers_file(path, answers):
    rows = (
        f"{clip},{question},{party or ''},{value}"
        for clip, items in answers.items()
        for (question, party), value in items.items()
    )
    path.write_text("\n".join(["clip,question,party,value", *rows]))
    return path


def new_rules(path, *changes):
    text = SAMPLE_RULEBOOK.read_text("utf-8")
    for old, new in changes:
        text = text.replace(old, new)
    path.write_text(text, "utf-8")
    return path


class TestRatio:
    def test_the_right_chart_with_the_wrong_driver_is_reversed(self, tmp_path):
        found = score(sample_run(tmp_path / "run", perfect_but(s01=AHEAD)), GOLD)
        verdicts = found.verdicts
        assert counts(verdicts.match) == (12, 12)
        assert (counts(verdicts.exact_ratio), counts(verdicts.reversed)) == ((11, 12), (1, 12))
        assert (verdicts.reversed_clips, verdicts.ratio_error) == (["s01"], pytest.approx(100 / 12))
        (loss,) = found.losses.clips
        assert (loss.clip, loss.reversed, loss.fatal.question) == ("s01", True, POSITION[0])

    def test_it_shows_in_every_report(self, tmp_path, command):
        right = sample_run(tmp_path / "grid/right", perfect_but())
        wrong = sample_run(tmp_path / "grid/wrong", perfect_but(s01=AHEAD), model="b")
        assert "the wrong driver is blamed: s01" in command("score", wrong, "--gold", GOLD).out
        table = command("score", tmp_path / "grid", "--gold", GOLD).out.partition("Fault ratios")[2]
        assert [line.split()[-3] for line in table.splitlines()[:3]] == ["reversed", "0/12", "1/12"]
        lines = [line.split() for line in command("compare", right, wrong, "--gold", GOLD).out.splitlines()]
        assert ["parties", "reversed", "0/12", "1/12"] in lines
        assert viewed([wrong], gold=GOLD)["clips"][0]["flags"][:2] == ["lost", "reversed"]

    def test_it_passes_no_round(self, tmp_path):
        assert clips_to_retry([sample_run(tmp_path / "run", perfect_but(s01=AHEAD))], SAMPLE) == ["s01"]

    def test_gold_without_a_share_gets_it_from_its_own_labels(self, tmp_path):
        gold = edited_gold(tmp_path / "gold", s01={"fault_share": None})
        assert score(sample_run(tmp_path / "run", perfect_but(s01=AHEAD)), gold).verdicts.reversed.count == 1

    @pytest.mark.parametrize(
        ("chart", "ours", "share", "expected"),
        [
            ("A", 30, 30, (1, 0, 0)),
            ("A", 70, 30, (0, 1, 40)),
            ("A", 70, 20, (0, 1, 50)),  # gold's share has a modifier
            ("A", 30, 20, (0, 0, 10)),
            ("A", 50, 50, (1, 0, 0)),
            ("B", 70, 30, (0, 1, 40)),
            ("B", 80, 30, (0, 0, 50)),
            ("B", 30, 30, (1, 0, 0)),
        ],
    )
    def test_exact_reversed_and_error(self, tmp_path, chart, ours, share, expected):
        run = write_run(tmp_path / "run", {"a": Clip(verdict=confirmed(chart, ours))})
        found = score(run, make_gold({"a": labels(chart="A", fault_share=share)})).verdicts
        assert (found.exact_ratio.count, found.reversed.count, found.ratio_error) == expected

    def test_an_engine_that_gives_no_ratios_gets_none_wrong(self, tmp_path):
        run = write_run(tmp_path / "run", {"a": Clip(verdict=confirmed("A"))})
        assert score(run, make_gold({"a": labels(chart="A", fault_share=30)})).verdicts.exact_ratio.total == 0


class TestAnotherEngine:
    CHANGES = (("[30, 70]", "[20, 80]"), ("q_entry_origin", "q_origin"))

    def test_score_compare_and_export_give_the_verdicts_of_replay(self, tmp_path, command):
        run, rules = (
            sample_run(tmp_path / "run", perfect_but()),
            new_rules(tmp_path / "new.toml", *self.CHANGES),
        )
        replayed = json.loads(command("replay", run, "--engine", rules, "--json").out)["clips"]
        exported = command("export", run, "--table", "verdicts", "--engine", rules).rows
        assert [(row["state"], row["chart"], row["ratio"]) for row in exported] == [
            tuple(map(clip["after"].get, ("state", "chart", "ratio"))) for clip in replayed
        ]
        found = score(run, GOLD, engine=rules)
        assert (counts(found.verdicts.match), counts(found.verdicts.exact_ratio)) == ((11, 12), (9, 12))
        assert [(loss.clip, loss.cause) for loss in found.losses.clips] == [("s07", "never_asked")]
        assert "and is told unknown: q_origin (other) in s07" in " ".join(found.warnings)
        assert [side.exact_ratio.count for side in compare(run, run, gold=GOLD, engine=rules).runs] == [9, 9]
        assert counts(score(run, GOLD).verdicts.exact_ratio) == (12, 12)

    def test_it_neither_excludes_what_it_gets_wrong_nor_sets_golds_share(self, tmp_path):
        run = sample_run(tmp_path / "run", perfect_but())
        swapped = new_rules(
            tmp_path / "a.toml", ('"차43-2"', "X"), ('"차43-3"', '"차43-2"'), ("= X", '= "차43-3"')
        )
        found = score(run, GOLD, engine=swapped)
        assert (counts(found.verdicts.match), found.verdicts.excluded) == ((9, 12), {})
        assert {loss.cause for loss in found.losses.clips} == {"gold_or_rules"}
        gold = edited_gold(tmp_path / "gold", **{name: {"fault_share": None} for name in TRUTH})
        flipped = new_rules(tmp_path / "b.toml", ("[30, 70]", "[70, 30]"))
        assert score(run, gold, engine=flipped).verdicts.reversed_clips == ["s02", "s03"]

    @pytest.mark.parametrize("loop", [None, "trio", "asyncio"])
    def test_over_http_from_any_event_loop(self, tmp_path, loop):
        run = sample_run(tmp_path / "run", perfect_but(s12={OWN_MOVE: "lane_change"}), rulebook=False)

        async def inside(url):
            return score(run, GOLD, engine=url)

        with served() as url:
            found = anyio.run(inside, url, backend=loop) if loop else score(run, GOLD, engine=url)
        embedded = score(run, GOLD, engine="sample")
        assert (found.verdicts, found.losses) == (embedded.verdicts, embedded.losses)

    def test_a_file_is_not_held_to_items_that_the_engine_never_needs(self, tmp_path):
        asked = {
            name: {(t.question, t.party): t.said for t in clip.turns} for name, clip in perfect_but().items()
        }
        path = answers_file(tmp_path / "answers.csv", asked)
        assert [score(path, GOLD, engine=engine).items.omitted for engine in (None, "sample")] == [52, 0]
        del asked["s01"][POSITION]
        found = score(answers_file(path, asked), GOLD, engine="sample")
        assert found.items.omitted > 0
        assert "q_relative_position in s01" in " ".join(found.warnings)


class TestBlame:
    @pytest.mark.parametrize("rulebook", [True, False])
    def test_the_wrong_answer_is_blamed_and_not_the_right_one_after_it(self, tmp_path, rulebook):
        run = sample_run(tmp_path / "run", perfect_but(s12={OWN_MOVE: "lane_change"}), rulebook=rulebook)
        (loss,) = score(run, GOLD).losses.clips
        fatal = loss.fatal
        assert (fatal.question, fatal.party, fatal.said, fatal.gold) == (*OWN_MOVE, "lane_change", "straight")

    @pytest.mark.parametrize("rulebook", [True, False])
    def test_every_single_mistake_is_the_only_answer_ever_blamed(self, tmp_path, rulebook):
        options = {question.id: question.options for question in ENGINE.snapshot.questions}
        mistakes = [
            (name, (turn.question, turn.party), option.code)
            for name, clip in perfect_but().items()
            for turn in clip.turns
            for option in options[turn.question]
            if option.code != turn.said
        ]
        clips = {
            f"{n:03}": interview(TRUTH[name] | {item: value})
            for n, (name, item, value) in enumerate(mistakes)
        }
        gold = make_gold({f"{n:03}": SAMPLE.clips[name] for n, (name, _, _) in enumerate(mistakes)})
        losses = score(sample_run(tmp_path / "run", clips, rulebook=rulebook), gold).losses.clips
        blamed = {int(loss.clip): loss.fatal for loss in losses if loss.fatal}
        assert len(blamed) > 150
        assert {n: ((f.question, f.party), f.said) for n, f in blamed.items()} == {
            n: mistakes[n][1:] for n in blamed
        }
        assert "gold_or_rules" not in {loss.cause for loss in losses}

    @pytest.mark.parametrize("rulebook", [True, False])
    def test_with_every_answer_right_it_is_the_gold_or_the_rules(self, tmp_path, rulebook):
        gold = edited_gold(tmp_path / "gold", s02={"review_leaf": "차43-1"})
        (loss,) = score(sample_run(tmp_path / "run", perfect_but(), rulebook=rulebook), gold).losses.clips
        assert (loss.clip, loss.outcome, loss.cause, loss.fatal) == (
            "s02",
            "misjudgement",
            "gold_or_rules",
            None,
        )

    @pytest.mark.parametrize("rulebook", [True, False])
    def test_a_wrong_answer_is_blamed_before_its_unlabelled_sequel(self, tmp_path, rulebook):
        slips = {("q_overtaking", "other"): "overtaking", ("q_overtaking_path", "other"): "banned_place"}
        (loss,) = score(
            sample_run(tmp_path / "run", perfect_but(s01=slips), rulebook=rulebook), GOLD
        ).losses.clips
        assert loss.fatal.question == "q_overtaking"

    def test_details_list_misjudged_and_reserved_clips(self, tmp_path, command):
        gold = edited_gold(tmp_path / "gold", s02={"review_leaf": "차43-1"})
        shy = dict.fromkeys(TRUTH["s04"], "unknown")
        printed = command(
            "score", sample_run(tmp_path / "run", perfect_but(s04=shy)), "--gold", gold, "--details"
        )
        lines = [" ".join(line.split()) for line in printed.out.splitlines()]
        assert "s02 misjudged none: check the gold or the rules -" in lines
        assert any(line.startswith("s04 reserved none: left open") for line in lines)


class TestTheViewerAgrees:
    def test_on_a_clip_whose_labels_rule_out_its_chart(self, tmp_path):
        gold = edited_gold(tmp_path / "gold", s02={"gold_leaf": "차43-1"})
        run = sample_run(tmp_path / "run", perfect_but())
        assert score(run, gold).verdicts.excluded == {"engine_mismatch": ["s02"]}
        shown = viewed([run], gold=gold)["clips"][1]
        assert (shown["excluded"], shown["runs"][0].get("outcome")) == ("engine_mismatch", None)

    def test_two_wrong_answers_are_no_disagreement(self, tmp_path):
        direction = ("q_travel_direction_relation", None)
        a = sample_run(tmp_path / "a", perfect_but(s02={direction: "crossing"}))
        b = sample_run(tmp_path / "b", perfect_but(s01=AHEAD, s02={direction: "opposite"}))
        assert compare(a, b, gold=GOLD).pairs[0].disagreements == {"items": ["s01"], "verdicts": ["s01"]}
        for gold, expected in ((GOLD, ["s01"]), (None, ["s01", "s02"])):
            clips = viewed([a, b], gold=gold)["clips"]
            assert [clip["id"] for clip in clips if "disagree" in clip["flags"]] == expected

    def test_a_failed_call_is_no_answer(self, tmp_path):
        run = write_run(tmp_path / "run", {"a": Clip([Turn("q", "provider_fail")], outcome="failed")})
        assert viewed([run])["clips"][0]["runs"][0]["answers"] == 0


class TestTyposInGold:
    @pytest.mark.parametrize(
        ("review", "message"),
        [
            ({"s06": {"review_leaf": "차43-44"}}, "no chart '차43-44'.*Did you mean '차43-4'"),
            ({"s6": {"layer2_exclude": "policy"}}, "no clip 's6'.*Did you mean 's06'"),
            ({"s06": {"review_class": "corected"}}, "'corected'.*Did you mean 'corrected'"),
        ],
    )
    def test_are_refused_with_the_nearest_right_value(self, tmp_path, command, review, message):
        gold = edited_gold(tmp_path / "gold")
        (gold / "gold_review_annotations.json").write_text(json.dumps({"annotations": review}))
        sources = {
            sample_run(tmp_path / "run", perfect_but()): None,
            sample_run(tmp_path / "remote", perfect_but(), rulebook=False): None,
            answers_file(tmp_path / "answers.csv", TRUTH): "sample",
        }
        for source, engine in sources.items():
            with pytest.raises(SetupError, match=message):
                score(source, gold, engine=engine)
        checked = command("doctor", "probe12", "--gold", gold)
        assert checked.status == 2
        assert "Did you mean" in checked.out


class TestBlind:
    def test_the_commonest_answers_get_86_percent_of_the_sample(self, tmp_path):
        found = score(answers_file(tmp_path / "answers.csv", TRUTH), GOLD, engine="sample")
        assert (found.items.total, found.items.blind) == (156, 134 / 156)
        assert found.verdicts.blind == 2 / 12

    def test_a_model_that_always_gives_them_scores_just_that(self, tmp_path):
        seen = list(TRUTH.values())
        commonest = {
            item: max((values := [t[item] for t in seen if item in t]), key=values.count)
            for truth in seen
            for item in truth
        }
        blind = {name: {item: commonest[item] for item in truth} for name, truth in TRUTH.items()}
        items = score(answers_file(tmp_path / "answers.csv", blind), GOLD).items
        assert items.accuracy == items.blind

    def test_questions_that_each_occur_once_share_one_guess(self, tmp_path):
        truth = {f"c{n}": {(f"q{n}", None): "ABCA"[n % 4]} for n in range(20)}
        path = answers_file(tmp_path / "both.csv", truth)
        assert score(path, path).items.blind == 0.5
