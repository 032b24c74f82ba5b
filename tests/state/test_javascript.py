import pytest

from stateline.state.javascript import restored

A, B, ROUNDED = 1234567890123456789, 1234567890123456790, 1234567890123456800


@pytest.mark.parametrize(
    ("original", "sent", "expected"),
    [
        ({"price": 2.0, "n": 2}, {"price": 2, "n": 2, "new": 2}, {"price": 2.0, "n": 2, "new": 2}),
        ([2, 2.0, True], [2, 2, True, 1], [2, 2.0, True, 1]),
        ([A, B], [ROUNDED, ROUNDED, 7], [A, B, 7]),
        ({"open": [A], "done": []}, {"open": [], "done": [ROUNDED]}, {"open": [], "done": [A]}),
        ([A], [A, B], [A, B]),
        (A, B, B),
        ([10**400], [10**400], [10**400]),
    ],
)
def test_only_what_javascript_rewrote_is_restored(original, sent, expected):
    assert repr(restored(sent, [original])) == repr(expected)
