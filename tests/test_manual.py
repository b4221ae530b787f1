"""The manual's links lead somewhere."""

import re

import pytest

from tests.runs import PACKAGE, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "recordings/README.md"])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_file_and_heading(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if path.startswith("../lastream/"):
            target = PACKAGE / path.removeprefix("../lastream/")
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
