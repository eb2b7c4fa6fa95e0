"""The slices of the calls that spend is rolled up by, so that no report has to add up calls.

A call tagged customer=acme and feature=search counts toward each of these:

    slice           value                                    answers
    all                                                      anything that names no tag
    has:customer                                             how much has no customer
    tag:customer    acme                                     a filter or grouping by one tag
    has:feature, and tag:feature with search
    tags            {"customer":"acme","feature":"search"}   two tags at once
"""

from functools import lru_cache
from typing import NamedTuple

from tokencurve_collector.model.call import decode_tags
from tokencurve_collector.model.filters import TAG
from tokencurve_collector.model.keys import stable_key

ALL = "all"
HAS_TAG = "has:"
TAG_SETS = "tags"
# Stands for the values of a tag that pruning has deleted.
PRUNED = "(pruned)"

# The lengths of the buckets. Days are UTC's, and spare a long range most of its quarter hours.
QUARTER_HOUR_MINUTES, DAY_MINUTES = 15, 24 * 60


class Slice(NamedTuple):
    name: str
    value: str | None = None
    value_key: int = 0  # stands for the value in the table's key, since a value can be long


def has_days(name: str) -> bool:
    """Few calls of a day share all their tags, so days would hardly shorten that slice."""
    return name != TAG_SETS


@lru_cache(maxsize=4096)
def slices_of(tags: str | None) -> tuple[Slice, ...]:
    """For a call with these stored tags."""
    found, decoded = [Slice(ALL)], decode_tags(tags)
    for name, value in decoded.items():
        found += [Slice(HAS_TAG + name), Slice(TAG + name, value, stable_key(value))]
    if len(decoded) > 1:
        found.append(Slice(TAG_SETS, tags, stable_key(tags)))
    return tuple(found)
