"""The report keeps small counts to itself."""

import pytest

from orthogen.app.report.blocks import discreet, overlapping
from orthogen.app.report.trial import follow_up_texts, level_texts
from orthogen.inference.appraisal import Trait


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("has 3 followers, effective size 3.", "has <5 followers, effective size <5."),
        ("has 43 followers, effective size 31", "has 43 followers, effective size 31"),
        (
            "117 followers still at risk, effective size 42",
            "about 120 followers still at risk, effective size about 40",
        ),
    ],
)
def test_a_sentence_hides_them(text, shown):
    assert discreet(text) == shown


def test_none_follows_from_a_total():
    ends = {"followed it to its end": 117, "followed it until died": 1, "lost": 40, "other": 900}
    assert list(follow_up_texts(ends).values()) == ["hidden", "<5", "40", "900"]
    sites = [Trait("site = a", [215.0]), Trait("site = b", [480.0])]
    assert level_texts(sites, 0, 698)["site = a"] == "hidden"
    assert level_texts(sites, 0, 695)["site = a"] == "215"
    assert list(overlapping({"all": 702, "kept": 699, "dropped": 3}).values()) == [
        "about 700",
        "about 700",
        "<5",
    ]
