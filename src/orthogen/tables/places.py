"""Where each feature stands among a cohort's inputs: all their values first, and then the flags of blanks."""

from dataclasses import dataclass

from orthogen.scales.features import Feature


@dataclass(frozen=True)
class Place:
    """A feature's columns. Its `flag` is an empty slice if training had no blanks."""

    feature: Feature
    values: slice
    flag: slice


def places_of(features: list[Feature]) -> list[Place]:
    values = slice(0, 0)
    flag = slice(0, sum(len(feature.names) for feature in features))
    places = []
    for feature in features:
        values = slice(values.stop, values.stop + len(feature.names))
        flag = slice(flag.stop, flag.stop + feature.flagged)
        places.append(Place(feature, values, flag))
    return places
