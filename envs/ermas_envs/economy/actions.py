"""The rule that reads one head's choice from an action, in either action mode."""

from ermas_envs.device import Array
from ermas_envs.kernels import rule

NO_CHOICE = -1


@rule
def chosen(action: Array, multi_action: int, head: int, start: int, choices: int) -> int:
    """The head's choice, counted from 0, or `NO_CHOICE`. `start` is its first index in a mask."""
    choice: int = action[head] - 1 if multi_action else action[0] - start
    return choice if 0 <= choice < choices else NO_CHOICE
