"""A candidate is one setting of a method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config, load_config
from ermas.config.spelling import respell
from ermas.config.tree import leaves, merge
from ermas.evaluation.trials import FrozenCopy, fingerprint, safe_name, varied
from ermas.figures.preset import Family, Preset, Sections
from ermas.training.jobs import Job
from ermas_envs.errors import InputError

TRAINING = "training"


@dataclass(frozen=True)
class Candidate:
    method: str
    setting: str
    """What sets it apart from the method's others. Empty if nothing does."""
    config: Config

    def job(self, folder: Path, seed: int, planner: FrozenCopy | None = None) -> Job:
        """Its path changes with its config, so editing a preset reruns only what that touches."""
        config = varied(self.config, seed, self.method, planner)
        name = f"{safe_name(self.setting or self.method)}-seed={seed}-{fingerprint(config)}"
        return Job(config, folder / TRAINING / safe_name(self.method) / name)


def base_config(preset: Preset) -> Config:
    return one_config(preset.config, "config")


def one_config(sections: Sections, place: str) -> Config:
    (_, config), *others = _points(sections, place)
    if others:
        raise InputError(f"{place}: a SWEEP belongs among a method's candidates.")
    return config


def family_candidates(name: str, family: Family, base: Sections, place: str) -> list[Candidate]:
    own = [
        Candidate(name, _setting(sections, swept), config)
        for sections in family.candidates
        for swept, config in _points(merge(merge(base, family.config), sections), place)
    ]
    if len({candidate.setting for candidate in own}) < len(own):
        raise InputError(f"{place}: lists a candidate twice.")
    return own


def candidates_of(preset: Preset) -> dict[str, list[Candidate]]:
    episodes, found = base_config(preset).general.episodes, {}
    for name, method in preset.chosen.items():
        own = family_candidates(name, method, preset.config, f"methods.{name}")
        if any(candidate.config.general.episodes != episodes for candidate in own):
            raise InputError(f"methods.{name}: all methods share config.general.episodes.")
        found[name] = own[: preset.most_candidates]
    return found


def _points(sections: Sections, place: str) -> list[tuple[dict[str, Any], Config]]:
    try:
        return [(point.values, point.config) for point in load_config(sections).points]
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _setting(sections: Sections, swept: dict[str, Any]) -> str:
    given = {key: value for key, value in leaves(respell(sections)) if "SWEEP" not in key}
    pairs = [(key.rpartition(".")[2], key, value) for key, value in (given | swept).items()]
    shorts = [short for short, _, _ in pairs]
    return ", ".join(f"{s if shorts.count(s) == 1 else key}={value}" for s, key, value in pairs)
