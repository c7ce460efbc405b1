"""The wording of the commonest mistake in a definition: a name that stands for nothing."""

from collections.abc import Collection, Iterable, Iterator


def unknown(place: str, what: str, names: Iterable[str], known: Collection[str]) -> Iterator[str]:
    """A message for each name that is not known, such as `score: there is no tier 'worst'`."""
    return (f"{place}: there is no {what} '{name}'" for name in names if name not in known)
