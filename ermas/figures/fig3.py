"""Figure 3, with the training settings in fig3.yaml.

Each method's best candidate on validation is trained and frozen. New selfish agents then learn
against it under each condition. A worst case is one seed's lowest return in a group of conditions.

Only the main methods play the payoff tables after the first. Regret, the audit and the frontier's
further values of robustness are for the first table.
"""

from collections.abc import Sequence

from ermas.evaluation.results import Row
from ermas.figures import frontier
from ermas.figures.settings import Candidate, Method
from ermas.figures.study import Study
from ermas.trials.conditions import parse_conditions

TITLE = "Figure 3: planners against unseen agents in the N-matrix game"
CAVEATS = [
    "Validation gives each method four candidates. The exceptions are ermas_exact, which is its "
    "preset, and ppo_paper and ermas_paper, which have the published settings.",
    "The learners of ermas and ermas_teams were developed on this game, in over a hundred trials. "
    "Two of each baseline's candidates have the learner of ermas_teams, which is close to that of "
    "ermas.",
]

CONDITIONS = {
    "perturb": [0.25, 0.5, 1],
    "concav": [0.05, 0.1, 0.2],
    "action_perturb": [0.01, 0.1, 0.4],
    "dr": [0.1, 0.5, 1],
    "quantal_response": [0.2, 1],
    "loss_aversion": [1.25],
}
VALIDATION_CONDITIONS = {"perturb": [1], "action_perturb": [0.4]}
WORST_CASES = {"spite": ["perturb"]}


class Settings(frontier.Settings):
    oracles: bool = False
    """Also train plain PPO under each test condition, and test it only there."""


def run(study: Study[Settings]) -> None:
    test = study.settings.test
    winners = study.choose(study.settings.candidates(), study.compare)
    rows = study.compare(winners, test)
    study.rows["results"] = rows + (test_oracles(study, winners) if study.settings.oracles else [])
    study.rows["frontier"] = frontier.measure_frontier(study, winners, rows)
    study.audit_tested(winners, rows)


def test_oracles(study: Study[Settings], winners: Sequence[Candidate]) -> list[Row]:
    """They learn as the winner of ppo does, or as its first candidate if it does not run."""
    given, test, rows = study.settings, study.settings.test, []
    game = {"env.seed": test.tables[0]} if test.tables else {}
    candidates = [*winners, *given.methods.get("ppo", Method()).expanded("ppo", given.config)]
    ppo = next(each for each in candidates if each.method == "ppo")._replace(method="oracle")
    for condition in parse_conditions(test.against, study.nominal(game)):
        oracle = study.train(ppo.changed(game).changed(condition.changes), test.seed_range)
        rows += study.evaluate([oracle], test, game, only=condition.name)
    return [row | {"oracle": 1} for row in rows]


present = frontier.present_with_frontier
