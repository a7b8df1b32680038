"""Subsidies in the pandemic game, with the training settings in pandemic.yaml.

Each method's best candidate on validation is trained and frozen. New selfish regions then learn
against it under each condition. A worst case is one seed's lowest return over the conditions.
"""

from ermas.figures.presenting import present_comparison
from ermas.figures.settings import Settings
from ermas.figures.study import Study
from ermas_envs.pandemic.settings import PandemicSettings

TITLE = "Subsidies against unseen regions in the pandemic game"
CAVEATS = [
    *PandemicSettings.caveats,
    "Below the paper budget, the nation has 12 regions and their network two layers of 32, to save "
    "time. The game's defaults are 51 regions and two layers of 64.",
    "The regions' learner was tuned on seed 100, mostly against constant subsidies. Validation "
    "gives each learned planner four candidates: two schedules of its learning rate, with two "
    "entropy bonuses for ppo, and two values of ε for the others.",
    "Regret is measured for 3 of the regions, and is a lower bound.",
]

CONDITIONS = {"health_priority_scaling_agents": [0.15, 0.45]}
VALIDATION_CONDITIONS = {"health_priority_scaling_agents": [0.2]}
WORST_CASES = {"weight on health": ["health_priority_scaling_agents"]}


def run(study: Study[Settings]) -> None:
    winners = study.choose(study.settings.candidates(), study.compare)
    study.rows["results"] = rows = study.compare(winners, study.settings.test)
    study.audit_tested(winners, rows)


present = present_comparison
