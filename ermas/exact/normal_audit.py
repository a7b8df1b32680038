"""The worst ε-CCE of a normal-form game, from its array of payoffs."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from ermas.exact.normal_form.problem import Problem
from ermas.exact.normal_form.solver import Curve, Method, solve
from ermas.exact.points import checked_epsilons, never_rising
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Concept
from ermas_envs.normal_form.table import NormalForm


def audit_normal_form(
    payoffs: ArrayLike,
    epsilons: Iterable[float],
    *,
    planner: int | None = None,
    strategy: ArrayLike | None = None,
    rounds: int = 1,
    method: Method = "auto",
    concept: Concept = "coarse",
) -> Curve:
    """One point for each ε, in the order given, for payoffs [A_0, …, A_{n−1}, n].

    The objective is the total payoff, or else the payoff of the player on axis `planner`, who plays
    the mixed `strategy`. A witness is a distribution over the remaining players' actions. It is
    played for `rounds` rounds without memory, and ε and all results are sums over them. With
    `concept="correlated"`, a deviation may depend on the action that the agent was about to take.
    """
    asked = checked_epsilons(epsilons)
    if rounds < 1 or method not in ("auto", "program", "sampler"):
        raise InputError("rounds must be 1 or more, and method auto, program or sampler.")
    if concept not in ("coarse", "correlated"):
        raise InputError(f"--concept {concept}: choose coarse or correlated.")
    if concept == "correlated" and method == "sampler":
        raise InputError("--method sampler: finds only coarse equilibria. Leave it out.")
    table = NormalForm.from_payoffs(payoffs).payoffs
    problem = Problem(table, planner, strategy, rounds, concept == "correlated")
    curve = never_rising(solve(problem, sorted(set(asked)), method))
    return [curve[epsilon] for epsilon in asked]
