"""Files without a patient. As in screening, one may belong to a visit by its name or its folder; also by its study."""

import json
from collections.abc import Sequence
from sqlite3 import Row

from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.data.filing.roster import make_roster
from monai_psscreen.service.record import Record

# Files that arrive further apart than this have nothing to do with each other.
_NEAR_SECONDS = 12 * 3600


def strays_of(record: Record, visit: Row, own: Sequence[Row]) -> tuple[list[Row], bool]:
    """The files that may be this visit's, and whether there are others, which may be anyone's."""
    strays = record.run(
        "SELECT photos.* FROM visits CROSS JOIN photos ON photos.visit = visits.id "
        "WHERE patient = '' AND arrived BETWEEN ? AND ? AND status IS NOT 'resent' AND NOT other_exam",
        *(own[0]["arrived"] - _NEAR_SECONDS, own[-1]["arrived"] + _NEAR_SECONDS),
    )
    homes = _homes(record, strays)
    return [stray for stray in strays if visit["id"] in homes[stray["name"]]], not all(homes.values())


def visits_of_stray(record: Record, stray: Row) -> set[int]:
    return _homes(record, [stray])[stray["name"]]


def _homes(record: Record, strays: Sequence[Row]) -> dict[str, set[int]]:
    if not strays:
        return {}
    arrivals = [stray["arrived"] for stray in strays]
    near = record.run(
        "SELECT name, source, study, filing, photos.visit FROM photos CROSS JOIN visits ON photos.visit = visits.id "
        "WHERE arrived BETWEEN ? AND ? AND patient != ''",
        *(min(arrivals) - _NEAR_SECONDS, max(arrivals) + _NEAR_SECONDS),
    )
    homes = {
        stray["name"]: {photo["visit"] for photo in near if stray["study"] and photo["study"] == stray["study"]}
        for stray in strays
    }
    patients = {photo["name"]: Filing(**json.loads(photo["filing"])) for photo in near if photo["source"]}
    numbers = {photo["name"]: photo["visit"] for photo in near}
    roster = make_roster([*patients, *homes], {}, patients)
    for key, names in roster.unassigned.items():
        for name in names:
            homes[name].add(numbers[roster.visits[key][0]])
    return homes
