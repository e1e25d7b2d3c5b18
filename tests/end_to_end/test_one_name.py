"""Two things never share one name: conditions, strategies, models, lists of clips and a clip's bytes."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from cliphive.actors.method.condition import condition_of, idle_flags, label
from cliphive.contracts.condition import differences
from cliphive.contracts.errors import UnreadableClip
from cliphive.contracts.events import Stopped, typed
from cliphive.contracts.media import MediaSpec
from cliphive.contracts.records import CallRecord, EventRecord
from cliphive.runner import Experiment, compare, open_runner, read_run
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts.attached import AttachedHost
from cliphive.serve.hosts.command_words import split_command
from cliphive.serve.hosts.flags import deciding_flags
from cliphive.serve.video import MediaCache, probe

from tests.support.clips import make_clip
from tests.support.engines import sample_engine, served
from tests.support.method import CLIP, ledger_of, plan_for, question
from tests.support.talker import completion

NOTING = """
def noting(note):
    async def strategy(clip):
        await clip.interview(notes=note)
    return strategy
short, long = noting("a short note"), noting("a long note")
"""


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


def asked(server):
    return [request for request in server.requests if "What falls" in request.question]


def run(place, server, *flags, status=0):
    return place.run("--base-url", server.url, "--no-canary", *flags, status=status)


def with_no_out(place, **furniture):
    place.furnish(**{"clips": 1, "questions": 1} | furniture)
    place.inputs.remove("--out=run")


def default_folders():
    return sorted(Path("runs").iterdir())


@pytest.mark.parametrize(
    ("base", "change", "axis"),
    [
        ({}, {"frame_side": 512}, "frame_side"),
        ({}, {"camera": 2}, "camera"),
        ({"formula": "qwen3-vl", "frames": "list"}, {"video_pixels": 10**6}, "video_pixels"),
        ({"formula": "qwen3-vl"}, {"image_pixels": (1024, 4096)}, "image_pixels"),
        ({"video": "full"}, {"fps": 2}, "fps"),
        ({"strategy": "chunked"}, {"chunk_seconds": 5}, "chunk_seconds"),
        ({"strategy": "chunked"}, {"context": 9000}, "context"),
        ({"n": 3, "temperature": 1}, {"vote": "unanimous"}, "vote"),
    ],
)
def test_what_changes_the_calls_is_an_axis(base, change, axis):
    first, second = (condition_of(plan_for(**settings), [CLIP]) for settings in (base, base | change))
    assert list(differences(first, second)) == [axis]
    assert not idle_flags(plan_for(**base | change))


@pytest.mark.parametrize(
    ("base", "change", "said"),
    [
        ({}, {"fps": 2}, "--fps has no effect under --video frames-8."),
        (
            {"strategy": "direct"},
            {"chunk_seconds": 5},
            "--chunk-seconds has no effect under --strategy direct.",
        ),
        ({}, {"vote": "unanimous"}, "--vote has no effect without --n."),
        ({}, {"window_seconds": 4}, "--window-seconds has no effect without --windows auto."),
        ({}, {"definitions": "C1"}, "--definitions has no effect since no question has a note."),
        ({"stage0_only": True}, {"history": "A1"}, "--history has no effect under --stage0-only."),
    ],
)
def test_what_changes_nothing_is_no_axis_and_is_said(base, change, said):
    plain, changed = plan_for(**base), plan_for(**base | change)
    assert (condition_of(changed), label(changed)) == (condition_of(plain), label(plain))
    assert idle_flags(changed) == [said]


def test_a_flag_with_no_effect_is_named_and_stops_no_resume(place, server):
    place.furnish(clips=2)
    run(place, server, "--shard=0/2")
    assert "--chunk-seconds has no effect" in run(place, server, "--chunk-seconds=5")
    assert "--fps has no effect" in run(place, server, "--fps=2")
    assert len(asked(server)) == place.items


@pytest.mark.parametrize("flag", ["--frame-side=64", "--profile=small.toml"])
def test_two_frame_sizes_are_two_conditions(place, server, flag):
    place.furnish(clips=1, questions=1)
    Path("small.toml").write_text("frame_side = 64\n")
    Path("gold.csv").write_text("clip,question,value\nclip00,q0,rain\n")
    run(place, server)
    assert "frame_side was 768 and is now 64" in run(place, server, flag, status=2)
    run(place, server, flag, "--out=small")
    assert compare("run", "small", gold="gold.csv").axes == {"frame_side": (768, 64)}
    assert read_run("run").manifest.condition_id != read_run("small").manifest.condition_id


def test_an_edited_profile_gets_a_new_default_folder_though_only_the_server_names_the_model(place, server):
    with_no_out(place)
    Path("profiles").mkdir()
    for side in (64, 96, 64):
        Path("profiles/mine.toml").write_text(f'matches = ["scripted"]\nframe_side = {side}\n')
        run(place, server)
    assert (len(default_folders()), len(asked(server))) == (2, 2)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("vllm serve m --port {port} --max-num-seqs 8 -tp 2 --gpu_memory_utilization=0.9", ""),
        ("vllm serve m --quantization=fp8 --port {port} --dtype half", "--dtype half --quantization fp8"),
        ("vllm serve m --some-new-flag --enforce-eager --api-key sk-1 --port {port}", "--some-new-flag"),
        ("docker run --gpus all -v a:b vllm/vllm-openai:v1 --kv-cache-dtype fp8", "--kv-cache-dtype fp8"),
        ("llama-server -m q4.gguf -ngl 99 -ctk q8_0 --port {port} | tee -i log", "-ctk q8_0 -m q4.gguf"),
        ("vllm serve org/tuned --served-model-name m", "--model org/tuned"),
        ("vllm serve {model} --served-model-name {model} --disable-fastapi-docs", ""),
        ("sh -c 'vllm serve m --quantization fp8 --port {port}'", "--quantization fp8"),
        ("./serve.sh --script a.json --quantization awq --port {port}", "--quantization awq"),
    ],
)
def test_the_launch_flags_that_change_what_is_computed(command, flags):
    assert deciding_flags(split_command(command)) == flags


def test_a_flags_value_counts_though_it_may_be_secret_and_a_file_by_its_content(tmp_path):
    one, two = (deciding_flags(["vllm", "--lora-modules", f"m=org/lora-{n}"]) for n in ("one", "two"))
    assert one != two
    assert "lora-one" not in one
    for name, text in (("a", "{{ x }}"), ("moved", "{{ x }}"), ("edited", "{{ y }}")):
        (tmp_path / name).write_text(text)
    a, moved, edited = (
        deciding_flags(["vllm", f"--chat-template={tmp_path / n}"]) for n in ("a", "moved", "edited")
    )
    assert a == moved != edited


def as_released(run):
    """Without the axes and server facts that release 0.1.0 did not record."""
    manifest = json.loads((path := Path(run, "manifest.json")).read_text())
    for axis in ("frame_side", "camera", "server_flags", "strategy_variant"):
        manifest["condition"].pop(axis, None)
    manifest["condition"]["model"] = manifest["experiment"]["model"]
    manifest["server"].pop("answers_as", None)
    path.write_text(json.dumps(manifest))


def test_a_released_folders_settings_stand_in_for_the_axes_that_it_lacks(place):
    with_no_out(place)
    Path("mine.py").write_text(NOTING)
    command, flags = place.serve_cmd(kind="llama"), ("--no-canary", "--model=m", "--strategy=mine.py:short")
    place.run(command, *flags)
    as_released(old := default_folders()[0])
    place.run(f"{command} # --log x.log", *flags)
    assert default_folders() == [old]
    for change in (["--strategy=mine.py:long"], [flags[2], "--camera=1"], [flags[2], "--frame-side=768"]):
        assert "cannot be resumed" in place.run(command, *flags[:2], *change, f"--out={old}", status=2)
    assert "server_flags was" in place.run(f"{command} # --dtype half", *flags, f"--out={old}", status=2)
    place.run(command, *flags, "--out=new", f"--reuse={old}")
    assert [call.reused_from for call in read_run("new").clips["clip00"].calls.values()] == [
        str(old.absolute())
    ]


def test_a_moved_folder_of_clips_finds_its_run_and_other_clips_do_not(place, server):
    with_no_out(place)
    run(place, server)
    shutil.move("clips", "moved")
    run(place, server, "--clips=moved")
    assert len(asked(server)) == 1
    make_clip("others/clip00.mp4", seed=9)
    run(place, server, "--clips=others")
    assert len(asked(server)) == len(default_folders()) == 2


def test_an_objects_attributes_count_only_where_the_strategy_uses_them():
    class Service:
        def __init__(self, note, started):
            self.settings, self.started = SimpleNamespace(note=note), started

        async def __call__(self, clip):
            await clip.interview(notes=self.settings.note)

    for function_of in (lambda service: service, lambda service: service.__call__):
        first, restarted, other = (
            condition_of(plan_for(function=function_of(Service(*each)))) for each in ("a1", "a2", "b1")
        )
        assert first == restarted != other


def test_other_launch_flags_are_another_condition_and_lend_no_reply(place):
    place.furnish(clips=1, questions=1)
    plain = place.serve_cmd()
    quantized = f"{plain} # --quantization fp8"
    place.run(plain, "--no-canary")
    assert "server_flags was unset and is now --quantization fp8" in place.run(quantized, status=2)
    for out, command, reused in (("same", plain, True), ("other", quantized, False)):
        output = place.run(command, "--no-canary", f"--out={out}", "--reuse=run")
        assert ("is reused: server_flags was unset" in output) != reused
        (call,) = read_run(out).clips["clip00"].calls.values()
        assert (call.reused_from is not None) == reused


def test_two_strategies_from_one_function_make_their_own_calls(place, server):
    with_no_out(place)
    Path("mine.py").write_text(NOTING)
    for name in ("short", "long", "short"):
        run(place, server, f"--strategy=mine.py:{name}")
    assert ["a long note" in "".join(request.texts) for request in asked(server)] == [False, True]


def test_the_users_modules_that_a_strategy_imports_are_in_its_condition(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "mine.py"
    path.write_text(
        "import json\nfrom my_notes import note\nasync def ask(clip): await clip.interview(notes=note())"
    )
    conditions = []
    for note in ("short", "longer"):
        (tmp_path / "my_notes.py").write_text(f"def note(): return {note!r}")
        conditions.append(condition_of(plan_for(strategy=f"{path}:ask")))
        del sys.modules["my_notes"]
    assert list(differences(*conditions)) == ["strategy_imports"]


def test_a_programs_strategies_are_told_apart_by_their_values_and_not_by_what_they_collect():
    def noting(settings):
        seen = []

        async def strategy(clip):
            seen.append(clip.id)
            await clip.interview(notes=settings["note"])

        return strategy, seen

    (first, seen), (twin, _), (other, _) = (noting({"note": note}) for note in "aab")
    before = condition_of(plan_for(function=first))
    seen.append("006")
    assert condition_of(plan_for(function=first)) == before == condition_of(plan_for(function=twin))
    assert list(differences(before, condition_of(plan_for(function=other)))) == ["strategy_variant"]


def test_a_prompt_file_named_like_a_built_in_one_is_labelled_apart(tmp_path):
    (tmp_path / "g3.j2").write_text('{% extends "g1" %}')
    assert "_own-g3_" in label(plan_for(prompts=str(tmp_path / "g3.j2")))


def test_the_model_that_answers_is_on_record(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer(kind="llama", model="small-2b") as server:
        assert "answers for large-72b with small-2b" in run(place, server, "--model=large-72b")
    assert read_run("run").manifest.condition["model"] == "small-2b"
    make_clip("clips/more.mp4", seed=5)
    with ScriptedServer(kind="llama", model="other") as server:
        assert "model was small-2b and is now other" in run(place, server, "--model=large-72b", status=2)
        assert not asked(server)


def test_a_finished_run_is_not_passed_off_as_another_models(place):
    with_no_out(place)
    port = 0
    for model, calls in (("old", 1), ("new", 1), ("old", 0)):
        with ScriptedServer(model=model, port=port) as server:
            run(place, server)
            port = server.port
        assert len(asked(server)) == calls
    old = next(each for each in default_folders() if read_run(each).manifest.condition["model"] == "old")
    with ScriptedServer(model="new", port=port) as server:
        assert "finished by old, but the server now has new" in run(place, server, f"--out={old}", status=2)


@pytest.mark.parametrize("shards", [1, 2])
def test_no_reply_of_another_model_is_kept(place, shards):
    place.furnish(clips=2, questions=1)
    stranger = json.dumps(completion('{"status": "observed", "value": "snow"}') | {"model": "stranger"})
    with ScriptedServer(faults=[Fault(containing="What falls", body=stranger)]) as server:
        output = run(place, server, "--restarts=0", f"--shards={shards}", status=3)
    assert not place.records(CallRecord)
    assert shards > 1 or "answered as the model stranger" in output


def test_slices_keep_their_clips_when_one_arrives(place, server):
    place.furnish(clips=5, questions=1)
    shutil.move("clips/clip00.mp4", "late.mp4")
    run(place, server, "--shard=0/2")
    shutil.move("late.mp4", "clips/clip00.mp4")
    run(place, server, "--shard=1/2")
    assert place.status()["unfinished"].keys() == {"clip00"}
    run(place, server, "--shard=0/2")
    assert len(asked(server)) == len(place.observed()) == 5


def test_the_default_folder_goes_by_the_clips_listed_and_not_by_the_lists_name(place, server):
    with_no_out(place, clips=2)
    for listed in ("clip00", "clip01", "clip00"):
        Path("ids.txt").write_text(listed)
        run(place, server, "--ids=ids.txt")
    assert sorted(list(read_run(each).clips) for each in default_folders()) == [["clip00"], ["clip01"]]
    assert len(asked(server)) == 2


def test_clips_with_questions_of_their_own_can_be_added(place, server):
    place.furnish(clips=3)
    rows = "".join(f"clip0{n},q,What falls in scene {n}?,rain|snow\n" for n in range(3))
    Path("own.csv").write_text("clip,question_id,text,values\n" + rows)
    for flags in (["--ids=clip00"], ["--ids=clip02"], []):
        run(place, server, "--questions=own.csv", *flags)
        assert len(read_run("run").manifest.ledger.questions) == len(asked(server))
    assert len(asked(server)) == 3
    Path("own.csv").write_text("clip,question_id,text,values\n" + rows.replace("scene 1", "part 1"))
    assert "ledger was" in run(place, server, "--questions=own.csv", status=2)


def test_a_clips_questions_keep_the_order_of_the_file():
    ledger = ledger_of(question("a", clip="x"), "b", question("c", clip="y"), question("d", clip="x"))
    assert [list(ledger.for_clip(clip)) for clip in "xyz"] == [["a", "b", "d"], ["b", "c"], ["b"]]


def test_a_file_replaced_by_one_of_its_size_is_neither_sent_nor_cached(tmp_path):
    first, second = (make_clip(tmp_path / f"{seed}.mp4", seed=seed).read_bytes() for seed in (1, 2))
    size, path = max(len(first), len(second)) + 8, tmp_path / "loop.mp4"
    first, second = (
        (each + (size - len(each)).to_bytes(4) + b"free").ljust(size, b"\0") for each in (first, second)
    )
    path.write_bytes(first)
    spec = MediaSpec(clip=probe(path, "loop"), times=(0.5,), width=64, height=64)
    right, cache = MediaCache(None, 0).get(spec), MediaCache(tmp_path / "cache", 10**6)
    path.write_bytes(second)
    with pytest.raises(UnreadableClip, match="changed after it was measured"):
        cache.get(spec)
    path.write_bytes(first)
    assert cache.get(spec) == right


def test_a_strategys_event_is_not_taken_for_the_runs():
    own = EventRecord(name="stopped", clip="006", data={"message": "The van has stopped."})
    assert typed(own) is own
    assert typed(Stopped(message="Full.").record()) == Stopped(message="Full.")


async def test_an_own_host_is_not_recorded_as_the_embedded_model(tmp_path, server):
    async with open_runner(Experiment.load(out=tmp_path), host=AttachedHost(server.url)):
        pass
    assert read_run(tmp_path).manifest.condition["model"] == "scripted"


def test_an_engine_whose_charts_changed_under_one_version_is_refused_the_resume(place, server):
    place.furnish(clips=1)
    place.inputs.remove("--questions=questions.json")
    engine = sample_engine()
    with served(engine) as url:
        run(place, server, f"--engine={url}")
        run(place, server, f"--engine={url}")
        decide = engine.decide
        engine.decide = lambda answers: replace(
            decide(answers), **({"state": "out_of_scope"} if answers else {})
        )
        assert "now judges clip clip00 differently" in run(place, server, f"--engine={url}", status=2)
