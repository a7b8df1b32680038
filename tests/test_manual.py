"""The manual's programs run, its commands are accepted, and its links lead somewhere."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import pytest
import typer
from support.short_trials import short_trials  # noqa: F401

import ermas
from ermas import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")


def blocks(page):
    """The language and the text of each block of code."""
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def is_program(language, code):
    """A Python block that imports nothing is a fragment."""
    return language == "python" and code.startswith(("import ", "from "))


def commands(language, code):
    """The arguments of each `ermas` command in a block, beginning with the subcommand."""
    if language != "sh":
        return []
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    found = [words[1:] for words in lines if words[:1] == ["ermas"]]
    return [["train", *words] if words[0].startswith("-") else words for words in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_command(arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments)
    assert stop.value.code == 0


PAGES_WITH_PROGRAMS = [page for page in PAGES if any(is_program(*each) for each in blocks(page))]
COMMANDS = [words for page in PAGES for block in blocks(page) for words in commands(*block)]


@pytest.fixture
def small_budgets(monkeypatch):
    train = ermas.train

    def train_briefly(run_dir, config=None, overrides=(), **options):
        small = {"general.episodes": 16, "trainer.evaluation_num_episodes": 4}
        if config is None:  # The default game, with the same observations in shorter episodes.
            small["env.max_time"] = 4
        return train(run_dir, config, overrides=dict(overrides) | small, plots=False, **options)

    monkeypatch.setattr(ermas, "train", train_briefly)
    evaluate_briefly = partial(ermas.evaluate, overrides={"general.episodes": 16})
    monkeypatch.setattr(ermas, "evaluate", evaluate_briefly)
    monkeypatch.setattr(ermas, "design", partial(ermas.design, effort="quick"))


@pytest.mark.slow
@pytest.mark.usefixtures("small_budgets")
@pytest.mark.parametrize("page", PAGES_WITH_PROGRAMS, ids=lambda page: page.name)
def test_programs_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples" / "marketplace")
    for language, code in blocks(page):
        if is_program(language, code):
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        for arguments in commands(language, code):
            if arguments[0] == "export":  # A later program loads what this writes.
                run_command(arguments)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_command_parses_and_its_training_config_resolves(arguments, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    name, *options = cli.with_ray_address(arguments)
    command = typer.main.get_command(cli._application()).commands[name]
    assert not command.make_context(name, options).args
    if name == "train":
        run_command([*arguments, "--dry-run"])
        assert all(config["env"] for config in json.loads(capsys.readouterr().out))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    broken = []
    for link in LINK.findall(prose(page)):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
