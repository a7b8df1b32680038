"""The examples of docs/extending.md that have no test beside their extension point."""

import ast
from pathlib import Path

import pytest

import ermas

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples").rglob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_imports_only_names_that_the_manual_gives(example):
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    for node in ast.walk(ast.parse(example.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ermas"):
            assert all(name in manual for name in [node.module, *(a.name for a in node.names)])


@pytest.mark.slow
def test_continuous_flat_tax_reaches_the_top_of_the_laffer_curve(tmp_path):
    config = ROOT / "examples" / "flat_tax"
    summary = ermas.train(tmp_path, config, seed=0, device="cpu", progress=False).summary
    found = [summary[f"evaluation/game/{name}"] for name in ("rate", "hours")]
    assert found == pytest.approx([0.5, 0.5], abs=0.06)
