"""Changing a job's text."""

import pytest
import yaml

from lastream.config.editing import with_key, with_section

JOB = """\
# first
counting:
    line : {}   # none yet
    region: {x_px: 012, y_px: 0, on: yes, gain: 1e-3}
    # expect_parts: 2

# From the drawing
part:
    outer_diameter_mm:  # rev. C
        nominal: 20.00  # as drawn
        # agreed with the customer
        tolerance: 0.1  # not 0.2
scene:
    ranges: |
        AAAA
        # BBB
# last
"""
OUTER = ("part", "outer_diameter_mm")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# c",
        "a:  # c\n",
        "a: null # c\nz: 1",
        "a: {x: 1} # c\n",
        "{a: {b: 1}}  # c",
        "a:\n    b:\n      - 1\n# c\nz: 1\n",
        "{}",
        "a:\n  b:  # c\n    # c 2\n    k: 3  # c 3\n  y:\n# c\nz:\n",
        "a:\n  b : |\n    one\n\n  # c\n  y: 1\n",
        "a: {\n  y: 1,  # c\n  b: 'x'\n}\n",
        "z: &z {b: 1, y: 2}\na: *z  # c\n",
        "a: &a\n  b: &b [1]\nz: *a\ny: [*b]\n",
        "---\nz: 1\n...\n",
    ],
)
@pytest.mark.parametrize("value", [{"k": [1, "=2"]}, "../x: y", 0.5, None])
def test_one_key_is_changed_in_any_layout(text, value):
    changed = with_key(text, ("a", "b"), value)
    loaded = yaml.safe_load(changed) or {}
    expected = yaml.safe_load(text) or {}
    old_section = expected.pop("a", None) or {}
    others = {key: own for key, own in old_section.items() if key != "b"}
    assert (loaded.pop("a", None) or {}) == others | ({} if value is None else {"b": value})
    assert loaded == expected
    if value is not None or "# c 2" not in text:  # those within a key go with it
        assert changed.count("# c") == text.count("# c")
    assert yaml.safe_load(with_section(text, "a", "a:\n  n: 2\n")) == expected | {"a": {"n": 2}}


@pytest.mark.parametrize("form", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["Unix", "Windows"])
@pytest.mark.parametrize(
    ("path", "value", "old", "new"),
    [
        (("counting", "line"), {"x_px": 5}, "line : {}", "line: {x_px: 5}"),
        (("counting", "region", "y_px"), 100, "y_px: 0", "y_px: 100"),
        (("counting", "mode"), "line", "    # expect_parts", "    mode: line\n    # expect_parts"),
        (("counting", "line"), None, "    line : {}   # none yet\n", ""),
        ((*OUTER, "tolerance"), 0.25, "0.1 ", "0.25 "),
        (("scene", "planes"), 1, "# last", "    planes: 1\n# last"),
        (("storage", "quota_gb"), 5, "# last", "\nstorage:\n  quota_gb: 5\n# last"),
        (("storage", "quota_gb"), None, "", ""),
    ],
)
def test_nothing_else_changes(form, path, value, old, new):
    assert with_key(form(JOB), path, value) == form(JOB.replace(old, new))


@pytest.mark.parametrize("limits", [{"nominal": 20.0, "tolerance": 0.3}, {"min": 19.0, "max": 21.0}, {"max": 1e-5}])
def test_the_comments_in_a_limit_are_kept(limits):
    changed = with_key(JOB, OUTER, limits)
    assert yaml.safe_load(changed)["part"]["outer_diameter_mm"] == limits
    assert all(changed.count(comment) == 1 for comment in ("# rev. C", "# as drawn", "# agreed", "# not 0.2"))
    assert ("nominal: 20.00  # as drawn" in changed) == ("nominal" in limits)


@pytest.mark.parametrize("name", ["small", "large"])
def test_a_change_to_one_product_leaves_another_that_shares_its_keys(name):
    text = "small: &both\n  rim: {max: 010}\n  bore: yes\nlarge: *both  # the same\nx: &own 1\ny: *own\n"
    changed = with_key(text, (name, "rim", "max"), 2)
    keys = yaml.load(changed, yaml.BaseLoader)
    other = keys["large" if name == "small" else "small"]
    assert (keys[name], other) == ({"rim": {"max": "2"}, "bore": "yes"}, {"rim": {"max": "010"}, "bore": "yes"})
    assert changed.endswith("  # the same\nx: &own 1\ny: *own\n")


def test_a_section_is_replaced_between_the_first_and_the_last_comment():
    text = JOB
    for name in ("scene", "part", "counting"):
        text = with_section(text, name, "")
    assert text == "# first\n\n# From the drawing\n# last\n"
    assert with_section(text, "a", "a: 1\n").endswith("a: 1\n# last\n")
    assert with_section(JOB, "a", "a: 1\n") == JOB.replace("# last", "\na: 1\n# last")
