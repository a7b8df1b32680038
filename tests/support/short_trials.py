"""Import this fixture into a module whose facts do not depend on the statistics of a trial."""

import pytest

from ermas_envs import user_code
from ermas_envs.external import trials


@pytest.fixture(scope="module", autouse=True)
def short_trials():
    """A whole trial takes longer than a tiny run. No other module may see a short one."""
    user_code._clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "UNIFORM_STEPS", 16)
        patch.setattr(trials, "STEADY_STEPS", 8)
        yield
    user_code._clear_caches()
