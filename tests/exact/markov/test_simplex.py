import numpy as np
import pytest
from scipy.optimize import linprog

from ermas.exact.markov.simplex import new_program, solve


@pytest.mark.parametrize("degenerate", [False, True])
@pytest.mark.parametrize(("price", "floor"), [(0.5, -np.inf), (2.0, 0.1), (1e5, 0.0)])
def test_simplex_agrees_with_highs(degenerate, price, floor):
    rng, program = np.random.default_rng(0), new_program(3, 3, 27)
    program.price[:], program.floor[:] = price, floor
    for _ in range(60):
        draws = rng.integers(-1, 2, (10, 27)) if degenerate else rng.normal(size=(10, 27))
        program.cost[:], program.gains[:] = draws[0], draws[1:].reshape(3, 3, 27)
        solve(program)
        expected = linprog(
            np.append(draws[0], [price] * 3),
            np.hstack([draws[1:], -np.repeat(np.eye(3), 3, axis=0)]),
            np.zeros(9),
            [[1] * 27 + [0] * 3],
            [1],
            [(0, None)] * 27 + [(floor, None)] * 3,
        )
        largest = np.maximum((program.gains @ program.x).max(axis=1), floor)
        assert program.x.min() >= 0 and program.x.sum() == pytest.approx(1)
        assert draws[0] @ program.x + price * largest.sum() == pytest.approx(expected.fun, abs=1e-6)
