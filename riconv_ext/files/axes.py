"""Which of a table's columns are x, y and z."""

import re
from collections.abc import Iterable, Sequence

from .shape import Fault

Columns = Sequence[str | int] | int | None

_QUALIFIER = r"(?:pos(?:ition)?|points?|coord(?:inate)?s?|vertex)"
_LENGTH = r"(?:[mck]?m|met(?:er|re)s?|ft|feet|in)"
_NAME = re.compile(rf"[\W_]*(?:{_QUALIFIER}[\W_]*)?(\w+?)(?:[\W_]+(?:{_QUALIFIER}|{_LENGTH}))*\W*")
_SYNONYMS = {"e": "east", "easting": "east", "n": "north", "northing": "north"}
_SYNONYMS |= dict.fromkeys(("elevation", "elev", "altitude", "alt"), "height")
_SYNONYMS |= {"points:0": "x", "points:1": "y", "points:2": "z"}  # ParaView's


def named_axes(names: Sequence[str]) -> list[int] | None:
    """None unless the names leave no doubt."""
    names = [_SYNONYMS.get(name.lower(), name.lower()) for name in names]
    names = [_SYNONYMS.get(m[1], m[1]) if (m := _NAME.fullmatch(name)) else name for name in names]
    # Beside these, an elevation is an angle, or a height is a size.
    is_other_height = re.search("azim|range|width", " ".join(names))
    wanted = ["x", "y"] if "x" in names else ["east", "north"]
    wanted.append("z" if "z" in names or is_other_height else "height")
    if all(names.count(axis) == 1 for axis in wanted):
        return [names.index(axis) for axis in wanted]
    return None


def choose_axes(names: Sequence[str], columns: Columns) -> list[int]:
    """The places among `names` of the user's `columns`, or of those that are named as axes."""
    if axes := named_axes(names) if columns is None else given_axes(names, columns):
        return axes
    problem = (
        "it is not clear which are x, y and z"
        if columns is None
        else f"{columns} is not three of them"
    )
    raise Fault(
        f"its columns are {', '.join(names)}, and {problem}: "
        "pass `columns=` three of their names, or of their places from 0"
    )


def given_axes(names: Sequence[str], columns: Columns) -> list[int] | None:
    places: dict[object, int] = {place: place for place in range(len(names))}
    for spelled in [name.lower() for name in names], list(names):
        places |= {name: i for i, name in enumerate(spelled) if spelled.count(name) == 1}
    given = columns if isinstance(columns, Iterable) else []
    axes = [places.get(column, places.get(str(column).lower(), -1)) for column in given]
    return axes if len(set(axes) - {-1}) == len(axes) == 3 else None
