"""A baseline for a planner that commits against several teams.

Its critic sees only an episode's first observation, and cannot tell the teams apart. So the gaps
between the teams' returns would count as noise in every advantage.
"""

from typing import Any

from ermas.engine.interface import Engine


def centre_commitments(engine: Engine[Any]) -> None:
    """Subtract each team's mean from the rewards that its open commitments have collected.

    Only where all episodes began together. Otherwise a longer episode would lose more.
    """
    layout, main = engine.layout, engine.main
    if layout.teams == 1 or not engine.configs[0].general.planner_commits:
        return
    trajectory = main.trajectories["planner"]
    if not trajectory.blocks or trajectory.filled == trajectory.complete:
        return
    elapsed = engine.device.tensor(main.ledger.elapsed).view(layout.runs, layout.teams, -1)
    together = (elapsed == elapsed[:, :1, :1]).flatten(1).all(dim=1)[:, None, None]
    rewards = trajectory.tensors.rewards[:, trajectory.filled - 1, 0].view_as(elapsed)
    if elapsed.shape[-1] > 1:
        rewards -= together * rewards.mean(dim=-1, keepdim=True)
