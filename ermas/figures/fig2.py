"""Figure 2, with the training settings in fig2.yaml.

Each method's best candidate on validation is trained and frozen. New selfish agents then learn
against it under each condition. A worst case is one seed's lowest return in a group of conditions.
"""

from ermas.figures.frontier import Settings, measure_frontier, present_with_frontier
from ermas.figures.study import Study

TITLE = "Figure 2: planners against spiteful agents in the bimatrix game"
CAVEATS = [
    "Validation gives each method four candidates, except ermas_exact, which is its preset.",
    "The table planners, and the entropy bonuses of ermas, were chosen on the validation table "
    "after other planners had been tested. So their results are a second look at the test table.",
]

# No reward here is negative, so loss aversion would change nothing.
CONDITIONS = {"perturb": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "quantal_response": [0.2, 1]}
VALIDATION_CONDITIONS = {"perturb": [0.3, 0.6]}
WORST_CASES = {"spite": ["perturb"]}


def run(study: Study[Settings]) -> None:
    winners = study.choose(study.settings.candidates(), study.compare)
    study.rows["results"] = rows = study.compare(winners, study.settings.test)
    study.rows["frontier"] = measure_frontier(study, winners, rows)
    study.audit_tested(winners, rows)


present = present_with_frontier
