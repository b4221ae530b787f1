from itertools import zip_longest

from lastream.offline.replay.comparison import verdict_changes

COLUMNS = ("part_id", "frame", "x_px", "y_px", "verdict")


def changes(*tables):
    rows = [
        [dict(zip(COLUMNS, map(str, row), strict=True), outer_diameter_px="40") for row in table] for table in tables
    ]
    return [(change.part_id, change.was, change.now) for change in verdict_changes(zip_longest(*rows)).changes]


def test_one_more_object_does_not_pair_a_part_with_its_neighbour():
    before = [(1, 20, 100, 50, "PASS"), (2, 30, 100, 50, "FAIL"), (3, 40, 100, 50, "PASS")]
    now = [(1, 10, 100, 90, "FAIL"), (2, 20, 100.4, 50, "PASS"), (3, 31, 106, 50, "FAIL"), (4, 40, 100, 50, "UNKNOWN")]
    assert changes(before, now) == [("1", "not seen", "FAIL"), ("3", "PASS", "UNKNOWN")]


def test_with_a_moved_line_parts_are_matched_by_id():
    before = [(1, 20, 100, 50, "PASS"), (2, 30, 100, 90, "FAIL")]
    assert changes(before, [(1, 40, 260, 50, "FAIL"), (2, 50, 260, 90, "FAIL")]) == [("1", "PASS", "FAIL")]


def test_a_part_that_the_replay_lacks_is_listed():
    assert changes([(1, 20, 100, 50, "FAIL")], []) == [("1", "FAIL", "not seen")]
