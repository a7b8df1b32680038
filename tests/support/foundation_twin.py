"""Real Foundation, and a game of ours that replays its random draws."""

import numpy as np

from ermas_envs.device import CPU
from ermas_envs.economy import arrays as at
from ermas_envs.economy.game import EconomyGame
from ermas_envs.economy.maps import STONE, WATER


def foundation_env(settings):
    np.int = int
    from ai_economist import foundation

    own = {"env_name", "observations", "wage_scale", "eta_together"}
    own |= {"observe_incentives", "accrual_rewards", "shuffle_ranks"}
    config = settings.model_dump(mode="json", exclude=own, exclude_none=True)
    config["scenario_name"] = "layout_from_file/simple_wood_and_stone"
    return foundation.make_env_instance(**config)


class Twin(EconomyGame):
    """Call `copy_generator` before Foundation resets or steps, then do the same here."""

    def __init__(self, settings):
        super().__init__([settings], 1, CPU)
        self.oracle = foundation_env(settings)
        self.generator = np.random.RandomState()

    def copy_generator(self):
        self.generator.set_state(np.random.get_state())

    def drew_as_much(self):
        ours, theirs = self.generator.get_state(), np.random.get_state()
        return np.array_equal(ours[1], theirs[1]) and ours[2] == theirs[2]

    def _skill(self, component, shape, normal, plain):
        kind = component.skill_dist if component else "none"
        if kind == "pareto":
            return self.generator.pareto(shape)
        return self.generator.lognormal(*normal) if kind == "lognormal" else plain

    def draw_episode(self):
        settings, draws, cells = self.settings[0], self.episode_draws, []
        height, width = settings.world_size
        while len(cells) < settings.n_agents:
            cell = self.generator.randint(height) * width + self.generator.randint(width)
            if self.economy.terrain[cell] != WATER and cell not in cells:
                cells.append(cell)
        draws.cells[0] = cells
        for part in settings.components:
            if part.Build:
                draws.skills[0, :, 0] = [self._skill(part.Build, 4, (-1, 0.5), 1) for _ in cells]
            if part.Gather:
                normal = -2.022, 0.938
                draws.skills[0, :, 1] = [self._skill(part.Gather, 3, normal, 0) for _ in cells]
        if settings.fixed_four_skill_and_loc:
            draws.ranking[0] = self.generator.permutation(len(cells))

    def draw_step(self):
        settings, draws, generator = self.settings[0], self.step_draws, self.generator
        for part in settings.components:
            if part.Build:
                generator.permutation(settings.n_agents)
            if part.Gather:
                draws.turns[0] = generator.permutation(settings.n_agents)
                collected = len(self.oracle.get_component("Gather").gathers[-1])
                draws.luck[0, :collected] = generator.rand(collected)
            if part.PeriodicBracketTax and self._saez_guesses():
                self.rate_draws[0] = generator.rand(settings.brackets)
        wood, stone = generator.rand(2, settings.cells)
        draws.regrowth[0] = np.where(self.economy.terrain == STONE, stone, wood)[
            self.economy.sources
        ]

    def _saez_guesses(self):
        if not self.saez or self.clock % self.economy.rules.period:
            return False
        return not self.oracle.get_component("PeriodicBracketTax")._reached_min_samples

    def draw_rates(self):
        """Already drawn, in the components' order."""

    def adopt_saez_rates(self):
        """Compare, then copy: a rounding error at a cutoff would flip a marginal rate."""
        theirs = self.oracle.get_component("PeriodicBracketTax").curr_marginal_rates
        np.testing.assert_allclose(self.economy.brackets[0, :, at.RATE], theirs, atol=1e-6)
        self.economy.brackets[0, :, at.RATE] = theirs
