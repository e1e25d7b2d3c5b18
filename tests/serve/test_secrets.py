"""Short and numeric values, which are secrets only on other evidence than their looks."""

import pytest

from cliphive.serve.secrets import hide_shell_text


@pytest.mark.parametrize("value", ["4711", "471108", "owl7"])
def test_a_short_value_is_hidden_under_any_flag_if_a_secret_variable_holds_it(monkeypatch, value):
    command = f"serve --door {value} --seed 1234 --workers 1"
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("MY_SEED", "1234")
    assert hide_shell_text(command) == command
    monkeypatch.setenv("DOOR_PIN", value)
    assert hide_shell_text(command) == command.replace(value, "[hidden]")


@pytest.mark.parametrize("flag", ["--pin", "--otp", "--passcode"])
def test_a_number_is_hidden_under_a_name_for_codes(flag):
    assert hide_shell_text(f"serve {flag} 123456") == f"serve {flag} [hidden]"
