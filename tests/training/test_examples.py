"""The examples of docs/extending.md that have no test beside their extension point."""

from pathlib import Path

import pytest

import ermas

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_continuous_flat_tax_reaches_the_top_of_the_laffer_curve(tmp_path):
    config = ROOT / "examples" / "flat_tax"
    summary = ermas.train(tmp_path, config, seed=0, device="cpu", progress=False).summary
    found = [summary[f"evaluation/game/{name}"] for name in ("rate", "hours")]
    assert found == pytest.approx([0.5, 0.5], abs=0.06)
