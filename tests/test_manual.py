"""The manual's links lead somewhere, and it names every command, option and PLC field."""

import re

import pytest
import typer.main

from lastream.cli import app
from lastream.outputs.plant.fields import FIELDS, GRADE_TOTALS, LANE_TOTALS
from tests.runs import PACKAGE, ROOT

DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, ROOT / "recordings/README.md"]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_and_options(group):
    """The name of each command in a group of the command line, and each of its long options."""
    for name, command in group.commands.items():
        yield name
        for parameter in command.params:
            yield from (option for option in parameter.opts if option.startswith("--"))
        if hasattr(command, "commands"):
            yield from commands_and_options(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_file_and_heading(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if path.startswith("../lastream/"):
            target = PACKAGE / path.removeprefix("../lastream/")
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOCS if f"(docs/{page.name}" not in readme] == []


def test_every_command_and_option_is_named():
    pages = [ROOT / "docs/commands.md", ROOT / "docs/calibration.md"]
    words = {word for page in pages for word in re.findall(r"[\w-]+", page.read_text("utf-8"))}
    names = set(commands_and_options(typer.main.get_command(app)))
    assert "--pitch-mm" in names
    assert names - words == set()


def test_every_field_that_a_plc_can_read_is_named():
    page = (ROOT / "docs/plc.md").read_text("utf-8")
    single_fields = FIELDS.keys() - LANE_TOTALS.keys() - GRADE_TOTALS.keys()  # those two are given as ranges
    assert [name for name in single_fields if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", ["architecture.md", "detector.md"])
def test_the_modules_that_a_page_names_exist(name):
    paths = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / name).read_text("utf-8"))
    assert paths
    assert [path for path in paths if not any(PACKAGE.rglob(path))] == []
