"""The manual's examples, for tests to run as they are printed."""

import re

from tests.runs import ROOT


def examples(page, heading, language="python"):
    """The code blocks of that language under a heading of a page in docs/, in their order."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    section = re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", section[1])
    assert blocks, f"{page} has no {language} example under {heading!r}"
    return blocks


def run_examples(page, heading, **names):
    """Run the section's Python in the working folder, with these names defined. Returns the names afterwards."""
    for block in examples(page, heading):
        exec(compile(block, page, "exec"), names)
    return names
