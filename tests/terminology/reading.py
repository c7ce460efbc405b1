"""What a coding is read as."""

from types import SimpleNamespace

from tests.support import default_site


def meanings(system, code, terminology=None):
    """Each `concept` and `concept=answer`, by the look-ups that a chart uses."""
    terminology = terminology or default_site().terminology
    codings = [SimpleNamespace(system=system, code=code)]
    found = {name for table in terminology.tables.values() for name in table.find(codings)}
    for name, concept in terminology.concepts.items():
        found |= {f"{name}={answer}" for answer in concept.answer_codes.find(codings)}
    return found
