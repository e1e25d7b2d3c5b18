from pathlib import Path

import pytest
from msgspec.structs import replace

from cliphive.actors.method.windows import Windows
from cliphive.contracts.errors import SetupError
from cliphive.contracts.method import Method
from cliphive.contracts.model import ServerInfo
from cliphive.contracts.profile import Profile
from cliphive.serve.model.profiles import as_served, check_profile, profile_overrides
from cliphive.serve.model.providers import normal_url
from cliphive.serve.model.tokens import frame_size, has_formula, media_tokens, text_tokens

from tests.support.method import CLIP
from tests.support.model import find_profile, spec_of
from tests.support.paths import TESTS


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding=encoding)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("Qwen/Qwen3-VL-8B-Instruct", "qwen3-vl-8b"),
        ("nvidia/Cosmos-Reason2-8B", "cosmos-reason2-8b"),
        ("nvidia/cosmos-reason2-8b", "cosmos-reason2-8b"),
        ("/weights/Cosmos3-Nano/", "cosmos3-nano"),
        ("allenai/Molmo2-8B", "molmo2-8b"),
        ("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "smolvlm2"),
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "smolvlm2-256m"),
        ("someone/else", "generic"),
        (None, "generic"),
    ],
)
def test_each_model_finds_a_profile_that_can_work(model, name):
    profile = find_profile(model)
    check_profile(profile)
    assert (profile.name, has_formula(profile)) == (name, name != "generic")
    assert find_profile("someone/else", name) == profile


@pytest.mark.parametrize(
    ("count", "source", "seen", "tokens"),
    [
        (40, (1920, 1080), (1056, 576), 12_042),
        (40, (1280, 720), (1056, 576), 12_042),
        (40, (1056, 576), (1056, 576), 12_042),
        (32, (1920, 1080), (1152, 640), 11_650),
        (20, (1920, 1080), (1472, 832), 12_042),
        (20, (1280, 720), (1280, 704), 8_882),
        (40, (854, 480), (864, 480), 8_262),
        (40, (640, 360), (640, 352), 4_562),
    ],
)
def test_qwen_video_tokens(count, source, seen, tokens):
    qwen = find_profile(None, "qwen3-vl-8b")
    times = [10 * index / count for index in range(count)]
    assert frame_size(qwen, count, *source) == seen
    assert media_tokens(qwen, spec_of(times, *seen)) == media_tokens(qwen, spec_of(times, *source)) == tokens


@pytest.mark.parametrize("frame_lists", [True, False])
@pytest.mark.parametrize(
    "model",
    [
        *(f"Qwen/Qwen3-VL-{size}-Instruct" for size in ("2B", "4B", "8B", "32B", "30B-A3B", "235B-A22B")),
        *("qwen/qwen3-vl-32b-thinking", "qwen3-vl:4b", "nvidia/Cosmos-Reason2-8B", "nvidia/Cosmos3-Nano"),
    ],
)
def test_ten_seconds_of_1080p_fit_every_qwen3_vl_as_a_list_and_as_images(model, frame_lists):
    profile = as_served(find_profile(model), ServerInfo(frame_lists=frame_lists))
    spec = Windows(method=Method(), profile=profile).whole(CLIP)
    assert (CLIP.duration, CLIP.height, len(spec.times), spec.width, spec.height) == (10, 1080, 40, 1056, 576)
    assert media_tokens(profile, spec) == (12_042 if frame_lists else 24_120)
    assert media_tokens(profile, spec) + 2048 + profile.max_tokens < profile.context


def test_images_cost_a_label_each():
    qwen = as_served(find_profile(None, "qwen3-vl-8b"), ServerInfo())
    assert media_tokens(qwen, spec_of([1], 1920, 1080)) == 2042 + 7
    assert media_tokens(qwen, spec_of(range(40), 1056, 576)) == 40 * (596 + 7)


def test_other_formulas():
    molmo = find_profile(None, "molmo2-8b")
    assert media_tokens(molmo, spec_of(range(21))) == 1848
    assert not has_formula(as_served(molmo, ServerInfo()))
    assert as_served(molmo, ServerInfo(frame_lists=True)) == molmo
    assert frame_size(Profile(), 8, 1080, 1920) == (432, 768)
    assert frame_size(Profile(), 8, 320, 240) == (320, 240)
    assert text_tokens("차선변경" * 25) > 2 * text_tokens("lane" * 25) > 0


def test_serving_flags_are_no_change_of_condition():
    molmo = find_profile(None, "molmo2-8b")
    assert replace(molmo, context=9999, max_sequences=2, vllm_args=()).deciding() == molmo.deciding()
    for change in ({"fold_system": False}, {"frames": "images"}, {"extra_body": {"top_p": 0.5}}):
        assert replace(molmo, **change).deciding() != molmo.deciding()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"context": 65536}, "36864"),
        ({"max_batched_tokens": 8192}, "31872"),
        ({"max_tokens": 32768}, "no room"),
        ({"temperature": float("nan")}, "temperatures"),
        ({"extra_body": {"seed": 1}}, "seed"),
        ({"vllm_args": ("--max_model_len=99999",)}, "set context"),
        ({"vllm_args": ("--api-key", "k")}, "sets itself"),
        ({"vllm_args": ("--mm-processor-kwargs", '{"videos_kwargs": {}}')}, "videos_kwargs"),
        ({"vllm_args": ("--limit-mm-per-prompt={image:24}",)}, "not JSON"),
        ({"vllm_args": ("--hf-overrides", '{"a": "Cosmos3ReasonerForConditionalGeneration"}')}, "remove"),
    ],
)
def test_a_profile_that_cannot_work_is_refused(change, words):
    with pytest.raises(SetupError, match=words):
        check_profile(replace(find_profile(None, "molmo2-8b"), **change))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_profile_comes_first_and_may_extend_its_namesake(encoding):
    write("profiles/molmo2-8b.toml", 'extends = "molmo2-8b"\nmax_tokens = 7', encoding)
    write("profiles/other-tool.toml", "colour = 1")
    profile = find_profile("allenai/Molmo2-8B")
    assert (profile.max_tokens, profile.fold_system) == (7, True)


def test_a_profile_by_path_keeps_none_of_its_parents_matches():
    tiny = find_profile(None, str(TESTS / "profiles" / "tiny-qwen3vl.toml"))
    check_profile(tiny)
    assert (tiny.name, tiny.formula) == ("tiny-qwen3vl", "qwen3-vl")
    write("profiles/mine.toml", 'extends = "qwen3-vl-8b"')
    assert find_profile("Qwen/Qwen3-VL-8B-Instruct").name == "qwen3-vl-8b"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_token = 5", "mine.toml: 'max_token' is not a setting. Did you mean 'max_tokens'"),
        ("max_tokens = 0", "max_tokens"),
        ("max_tokens = ", "not valid TOML"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "molmo"', "Did you mean 'molmo2-8b'"),
        ('extends = "gone.toml"', "does not exist"),
    ],
)
def test_a_faulty_file_is_explained(text, words):
    write("mine.toml", text)
    with pytest.raises(SetupError, match=words):
        find_profile(None, "mine.toml")


def test_a_profiles_settings_match_in_any_spelling_and_its_extra_body_stays_as_typed():
    text = 'Extends = "qwen3-vl-8b"\nMatches = "mine/*"\nMax-Tokens = "9"\n[Extra-Body]\nTop-K = "5"'
    write("profiles/mine.toml", text)
    profile = find_profile("mine/model")
    assert (profile.formula, profile.max_tokens, profile.extra_body) == ("qwen3-vl", 9, {"Top-K": "5"})


def test_vllm_flags_in_one_text_are_refused():
    write("mine.toml", 'vllm_args = "--dtype half"')
    with pytest.raises(SetupError, match="as one item"):
        check_profile(find_profile(None, "mine.toml"))


def test_sbench_variables():
    environ = {"SBENCH_MAX_TOKENS": " 99", "SBENCH_TEMPERATURE": "0.3", "SBENCH_NO_SYSTEM": "True"}
    assert profile_overrides(environ) == {"max_tokens": 99, "temperature": 0.3, "fold_system": True}
    assert profile_overrides({"SBENCH_NO_SYSTEM": "0", "SBENCH_MAX_TOKENS": ""}) == {"fold_system": False}
    for name in environ:
        with pytest.raises(SetupError, match=name):
            profile_overrides({name: "-1"})


OWN = "http://gpu.test:8000/v1"


def test_addresses_as_people_paste_them():
    for address in ("gpu.test:8000", f" {OWN}/ ", f"{OWN}/chat/completions"):
        assert normal_url(address) == OWN
    for address in (
        "ftp://x",
        "http://a..b",
        "http://",
        "http://x:port",
        "http://me:secret@x/v1",
        "http://x/v1?key=secret",
    ):
        with pytest.raises(SetupError) as caught:
            normal_url(address)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["\rcontext = 9000\r", "```toml\ncontext = 9000\n```", "context\xa0=\xa09000", 'context = "9000"']
)
def test_a_profile_is_read_as_people_paste_it(text):
    Path("pasted.toml").write_bytes(text.encode())
    assert find_profile(None, "pasted.toml").context == 9000
