"""A normal-form audit: the linear program, finished in fractions where its support is small."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.normal_form.problem import Problem
from ermas.exact.normal_form.rational import solve_exactly
from ermas.exact.normal_form.sampling import sample
from ermas.exact.points import AuditPoint
from ermas.exact.program import Effort, Program

MAX_PROGRAM_ENTRIES = 4_000_000
"""Profiles × deviations. Beyond it, a witness with a large support is left to the sampler."""
BRIEF, PATIENT = Effort(rounds=1000, work=2e5), Effort(rounds=1000, work=1e8)
SMALL_SUPPORT = 24
"""Rational arithmetic is quick for a witness with up to so many profiles."""
FEW_PROFILES = 1000
"""So many join the program at once."""
PROGRAM = "linear program over joint actions"

Method = Literal["auto", "program", "sampler"]
Curve = list[AuditPoint[Floats]]


def solve(problem: Problem, epsilons: list[float], method: Method = "auto") -> Curve:
    """`epsilons` are in rising order."""
    is_large = len(problem.costs) * problem.regrets.deviations > MAX_PROGRAM_ENTRIES
    may_sample = method == "auto" and is_large and not problem.correlated
    points: Curve = []
    for epsilon in epsilons if method != "sampler" else ():
        point = _by_program(problem, epsilon, BRIEF if may_sample else PATIENT)
        if may_sample and point.kind != "exact":
            break
        points.append(point)
    left = epsilons[len(points) :]
    return points + (sample(problem, left) if left else [])


def _by_program(problem: Problem, epsilon: float, effort: Effort) -> AuditPoint[Floats]:
    profiles = len(problem.costs)
    start = np.arange(profiles) if profiles <= FEW_PROFILES else problem.pure_start(epsilon)
    program = Program(problem, epsilon / problem.rounds, effort, start)
    mix = program.witness or program.last
    is_small = mix is None or len(mix.plays) <= SMALL_SUPPORT * (1 if program.is_exact else 2)
    if is_small and (point := solve_exactly(problem, epsilon, mix, not program.is_exact)):
        return replace(point, method=PROGRAM)
    witness = problem.joint(mix.plays, mix.weights) if mix and program.witness else None
    multipliers = [program.last.multipliers] if program.last else []
    return problem.point(epsilon, witness, program.floor, multipliers, PROGRAM)
