"""The visit rules, on photos that are written as words such as ``left:poor``."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE, Outcome, Photo, VisitId, decide_visits


def photos(text, prefix=""):
    """Each word is ``eye:outcome``, and may go on with ``:content`` and ``:hour``."""
    made = []
    for number, word in enumerate(text.split()):
        eye, outcome, content, hour = [*word.split(":"), "", ""][:4]
        name, time = f"{prefix}{number}", f"2026-01-31T{hour}" if hour else "2026-01-31"
        made.append(
            Photo(name=name, outcome=Outcome[outcome.upper()], reason=word, eye=eye, content=content, time=time)
        )
    return made


def decide(files, **options):
    (visit,) = decide_visits({VisitId("P"): files}, **options)
    return visit


@pytest.mark.parametrize(
    ("text", "decision", "with_one_eye"),
    [
        ("left:clear right:clear", NO_REFERRAL, NO_REFERRAL),
        ("first:clear second:clear", NO_REFERRAL, NO_REFERRAL),
        (":clear :clear", NO_REFERRAL, NO_REFERRAL),
        ("left:clear left:clear", RETAKE, NO_REFERRAL),
        ("left:clear :clear", RETAKE, NO_REFERRAL),
        (":clear", RETAKE, NO_REFERRAL),
        ("left:finding", REFER, REFER),
        ("left:clear:a right:clear:a", RETAKE, RETAKE),
        ("left:clear:a right:clear:a right:clear:b", RETAKE, RETAKE),
        (":clear:a :clear:a", RETAKE, RETAKE),
        ("left:clear:a left:clear:b :clear:a :clear:b", RETAKE, NO_REFERRAL),
        ("left:clear:a :clear:a :clear:b", RETAKE, NO_REFERRAL),
        ("left:clear:a right:clear:b :clear:a :clear:b", NO_REFERRAL, NO_REFERRAL),
        ("left:clear right:poor", RETAKE, RETAKE),
        ("left:clear right:lost", RETAKE, RETAKE),
        ("left:clear left:poor", RETAKE, NO_REFERRAL),
        ("left:clear right:poor right:clear", NO_REFERRAL, NO_REFERRAL),
        ("left:clear right:clear :poor", RETAKE, RETAKE),
        (":clear :clear :poor", RETAKE, RETAKE),
        ("left:clear right:lost::09 right:clear::10", NO_REFERRAL, NO_REFERRAL),
        ("left:clear right:lost::10 right:clear::09", RETAKE, RETAKE),
        ("left:clear right:lost right:clear::10", RETAKE, RETAKE),
        ("left:clear right:poor right:poor right:poor", REFER, REFER),
        (":clear :poor :poor :poor", REFER, REFER),
        ("left:clear right:poor right:poor right:poor right:clear", NO_REFERRAL, NO_REFERRAL),
        ("left:clear right:poor:a right:poor:a right:poor", RETAKE, RETAKE),
        ("left:clear right:poor right:poor right:lost", RETAKE, RETAKE),
        ("left:poor left:poor right:poor right:poor", RETAKE, RETAKE),
        ("left:clear right:clear right:not_screened", NO_REFERRAL, NO_REFERRAL),
        ("left:clear right:not_screened", RETAKE, RETAKE),
        ("left:not_screened", RETAKE, RETAKE),
    ],
)
def test_one_visit(text, decision, with_one_eye):
    assert [decide(photos(text), one_eye=one_eye).decision for one_eye in (False, True)] == [decision, with_one_eye]


def test_a_stray_photo_holds_back_only_visits_that_lack_an_eye():
    assert decide(photos("left:clear"), one_eye=True, strays=True).decision == RETAKE
    assert decide(photos("left:clear right:clear"), strays=True).decision == NO_REFERRAL


@pytest.mark.parametrize(
    ("right_eyes", "dated", "expected"),
    [
        (["poor", "poor", "poor"], True, [RETAKE, RETAKE, REFER]),
        (["poor", "poor", "poor"], False, [RETAKE] * 3),
        (["poor", "clear", "poor", "poor"], True, [RETAKE, NO_REFERRAL, RETAKE, RETAKE]),
        (["poor", "lost", "poor", "poor"], True, [RETAKE, RETAKE, RETAKE, REFER]),
    ],
)
def test_tries_add_up_over_dated_visits(right_eyes, dated, expected):
    visits = {
        VisitId("P", "", f"v{day}", f"2026-01-0{day}" if dated else ""): photos(f"left:clear right:{right}", f"{day}/")
        for day, right in enumerate(right_eyes, 1)
    }
    backwards = decide_visits(dict(reversed(visits.items())))
    assert [visit.decision for visit in reversed(backwards)] == expected
    if REFER in expected:
        assert backwards[0].doubts == ["the right eye stayed unreadable in 3 photos"]


@pytest.mark.parametrize("date", ["", "2026-01-31"])
def test_a_damaged_file_that_lost_its_visit_counts_in_those_it_may_be_from(date):
    visits = {
        VisitId("P", "", "old", "2019-01-31"): photos("left:clear right:clear", "old"),
        VisitId("P", "", "new", "2026-01-31"): photos("left:clear right:clear", "new"),
        VisitId("P", "", date, date): photos(":lost"),
    }
    assert [visit.decision for visit in decide_visits(visits)] == [NO_REFERRAL if date else RETAKE, RETAKE]


WORDS = st.tuples(
    st.sampled_from(["left", "right", ""]),
    st.sampled_from(["clear"] * 5 + ["finding", "poor", "lost", "not_screened"]),
    st.sampled_from(["", "", "a", "b"]),
    st.sampled_from(["", "09", "10"]),
).map(":".join)


@settings(max_examples=500)
@given(words=st.lists(WORDS, min_size=1, max_size=5), one_eye=st.booleans())
def test_losing_a_file_that_a_visit_needs_never_clears_it(words, one_eye):
    files = photos(" ".join(words))
    visit = decide(files, one_eye=one_eye)
    assert visit.reasons or visit.decision == NO_REFERRAL
    good = [photo for photo in files if photo.outcome in (Outcome.CLEAR, Outcome.FINDING)]
    for photo in good:
        others = [other for other in files if other is not photo]
        spares = [other for other in good if other is not photo and other.eye in (photo.eye, "")]
        damaged = replace(photo, outcome=Outcome.LOST, content="")
        if not any(other.eye and other.time > photo.time for other in spares):
            assert decide([*others, damaged], one_eye=one_eye).decision != NO_REFERRAL
        if others and not spares and (photo.eye or len(good) < 3):
            assert decide(others).decision != NO_REFERRAL
