from pathlib import Path

import pytest
from pydantic import ValidationError

from ermas_envs.economy import maps
from ermas_envs.economy.settings import EconomySettings
from ermas_envs.protocol import SettingError

SCENARIO = "layout_from_file/simple_wood_and_stone"


def on_map(folder, content, **keys):
    (folder / "map.txt").write_bytes(content)
    keys = {"world_size": [2, 3], "fixed_four_skill_and_loc": False, **keys}
    return EconomySettings(env_layout_file="map.txt", **keys).locate_files(folder.joinpath)


def test_scenario_name_selects_foundations_defaults_and_dumps_validate_back():
    ours = EconomySettings(components=["Gather", {"Build": None}])
    theirs = EconomySettings(components=["Gather", {"Build": None}], scenario_name=SCENARIO)
    assert (ours.build.skill_dist, theirs.build.skill_dist) == ("pareto", "none")
    for settings in ours, theirs:
        assert EconomySettings.model_validate(settings.model_dump(mode="json")) == settings


def test_stretched_schedules_last_longer():
    tax = {"PeriodicBracketTax": {"tax_annealing_schedule": [-100, 0.001]}}
    longer = EconomySettings(components=["Build", tax], energy_warmup_constant=5).stretched(2)
    assert (longer.energy_warmup_constant, *longer.tax.tax_annealing_schedule) == (10, -200, 0.0005)


@pytest.mark.parametrize(
    ("components", "message"),
    [
        (["Biuld"], "Did you mean Build"),
        (["WealthRedistribution"], "'WealthRedistribution'. The components are"),
        (["Build", "Build"], "twice"),
        ([{"PeriodicBracketTax": {"fixed_bracket_rates": [0.1]}}], "7 brackets"),
    ],
)
def test_bad_components_are_named(components, message):
    with pytest.raises(ValidationError, match=message):
        EconomySettings(components=components)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        *("W@S;   ", "W@S;\r\n   ;\r\n", "W@S\n...\n\n", "W@S\r\n   \r\n"),
        *("W@S;    \n", "W@S;   \n \n", "W@S; \n...; \n", "W@S \n...\t\n   \n"),
    ],
)
def test_map_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    terrain = on_map(tmp_path, text.encode(encoding)).terrain()
    assert terrain.tolist() == [[maps.WOOD, maps.WATER, maps.STONE], [maps.LAND] * 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((b"W.S;..", "row 2 has 2"), (b"", "empty"), (b"@@@;...", "3 free cells")),
        *((b"W.;..", "agree"), (b"W.S.;....", "agree"), (b"W.S;...;...", "agree")),
    ],
)
def test_bad_maps_are_explained(tmp_path, content, message):
    with pytest.raises(SettingError, match=message):
        on_map(tmp_path, content)


def test_missing_map_is_reported(tmp_path):
    with pytest.raises(SettingError, match="no map file"):
        EconomySettings(env_layout_file=str(tmp_path / "none.txt")).locate_files(Path)


def test_the_default_map_is_the_same_with_and_without_foundation(monkeypatch):
    own = EconomySettings()
    theirs = EconomySettings(scenario_name="layout_from_file/simple_wood_and_stone")
    before = own.behaviour(), theirs.behaviour()
    monkeypatch.setattr(maps, "foundation_file", lambda name: None)
    assert own.behaviour() == before[0] and not own.notices()
    assert theirs.behaviour() != before[1] and "not installed" in theirs.notices()[0]


@pytest.mark.parametrize("name", sorted(maps.NAMED_MAPS.keys() - {maps.OWN_MAP}))
def test_generated_map_has_the_size_and_sources_of_foundations(name):
    generated, real = maps.generate_map(name), maps.load_map(name)
    assert not maps.is_generated(name)
    assert generated.shape == real.shape
    assert all((generated == good).sum() == (real == good).sum() for good in range(2))
