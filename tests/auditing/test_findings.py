"""The figures in an audit's table."""

from ermas.auditing.findings import _span


def test_a_range_shows_no_digits_of_binary_rounding():
    assert _span(-506.31, -73.104, 558.3) == "-506.3 to -73.1"
