"""Finds the codes, units and answers in an export that look like ours but are not mapped.

A mapping applies to every use of a code, so a code is suggested only if all its uses agree. The
export is first tallied, and each different use is then looked at once.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.references import aliases_of
from cds.chart.resource_types import code_table, types_holding
from cds.chart.values.measurements import amount_in, as_recorded
from cds.core.csv_files import AsText, csv_line, read_table
from cds.exports.scan.record_keys import is_deferred, name_of
from cds.exports.unmapped.code_uses import CodeUse, Tally, code_uses, codes_of
from cds.exports.unmapped.irregular_codes import IrregularCodes
from cds.exports.unmapped.suggester import NotedSuggestion, Suggester, Suggestion, reading
from cds.models.phrases import quote
from cds.site import Site
from cds.terminology.index import GRADE_UNIT, OWN_SYSTEMS, Code, Concept, plain_words
from cds.terminology.lookalikes import Likeness, narrowest
from cds.terminology.site_files import COLUMNS, REMARKS, UNDECIDED

# A spreadsheet drops leading zeros, rounds long numbers and reads `12-1` as a date.
_FRAGILE_CODE = re.compile(r"0\d+|\d{12,}|\d+([-/.eE]\d+)+")
_CHECK = "Check that it is the same thing, and for a test the same specimen."
_UNCODED = "It cannot be mapped until the EHR sends a system and a code."
_NO_UNIT = "Its results have no unit. Enter theirs under `unit`, such as {}."
_UNREADABLE = "None of its values can be read as this concept."
_SEVERAL_UNITS = "Its names give different units, so its results that have none cannot be used."
_MOST_SAMPLES = 5


@dataclass(slots=True)
class Sightings:
    """Where and how often the thing that a suggestion is about was seen."""

    display: str
    doubt: str = ""
    results: int = 0
    patients: set[str | None] = field(default_factory=set)
    units: set[str] = field(default_factory=set)
    named_units: set[str] = field(default_factory=set)
    """What a code's names give as the unit, where its results give none."""
    values: Counter[str] = field(default_factory=Counter)
    is_readable: bool = False
    """Whether any of a code's values can be read as the concept."""

    def samples(self) -> str:
        return " | ".join(value for value, _ in self.values.most_common(_MOST_SAMPLES))

    def named_unit(self) -> str:
        return min(self.named_units) if len(self.named_units) == 1 else ""


class _Usage(NamedTuple):
    """All the uses that have the same codes, names and unit."""

    tally: Tally
    units: tuple[str, ...]
    mapped: list[Concept]
    fits: dict[str, Likeness]

    def values(self) -> list[tuple[fhir.Valued, Tally]]:
        return [(each.use.valued, each) for each in self.tally.values.values() if each.use.valued]


class Suggestions:
    """Scan every page before asking what was `found`."""

    def __init__(self, site: Site) -> None:
        self._terminology = site.terminology
        self._suggester = Suggester(site)
        self._usages: dict[Hashable, _Usage | None] = {}
        """None stands for a use that has nothing to do with any model."""
        self._fits: dict[tuple[str, Code], dict[str, Likeness]] = {}
        """For each code, the concepts that every use of it has looked like, with the worst fit."""
        self._places: dict[tuple[Code, str], set[str]] = defaultdict(set)
        """For each code that the site has mapped, and its concept, the types that it was in."""
        self.irregular = IrregularCodes(site.terminology)
        self.subjects: set[str] = set()
        """The address of every patient whom a resource has named."""

    def scan(self, page: Page, subjects: Mapping[str, str]) -> None:
        """Adds a page's resources. `subjects` gives the address behind each deferred name."""
        aliases = aliases_of(page)
        for resource in page.resources:
            name = name_of(getattr(resource, "subject", None), aliases)
            patient = subjects.get(name) if is_deferred(name) else name
            if patient and patient.startswith("Patient/"):
                self.subjects.add(patient)
            for use in code_uses(resource):
                self.irregular.note(use)
                units = self._suggester.units_of(use.valued) if use.valued else ()
                codings = [(c.system, c.code, c.display) for c in use.coded.coding]
                key = use.resource_type, use.coded.text, use.panel, units, *codings
                if key not in self._usages:
                    self._usages[key] = self._new_usage(use, units)
                if usage := self._usages[key]:
                    usage.tally.add(use, patient)

    def _new_usage(self, use: CodeUse, units: tuple[str, ...]) -> _Usage | None:
        suggester = self._suggester
        self._note_places(use)
        if suggester.is_read_by_name(use):
            return None
        mapped = code_table(self._terminology, use.resource_type).find(use.coded.coding)
        fits = {} if mapped else suggester.fits(use, units[0] if units else "")
        if mapped or use.coded.wording():
            # A use that another of its codes has mapped already shows what the code means too.
            self._narrow(use, dict.fromkeys(mapped, Likeness()) | fits)
        used = [suggester.used[name] for name in mapped if name in suggester.used]
        return _Usage(Tally(use), units, used, fits) if fits or (used and use.valued) else None

    def _keys(self, use: CodeUse) -> list[tuple[str, Code]]:
        uri = self._terminology.systems.uri
        return [(use.resource_type, (uri(system), code)) for system, code in codes_of(use.coded)]

    def _narrow(self, use: CodeUse, fits: dict[str, Likeness]) -> None:
        for key in self._keys(use):
            before = self._fits.get(key, fits)
            self._fits[key] = {name: max(fits[name], before[name]) for name in before.keys() & fits}

    def _note_places(self, use: CodeUse) -> None:
        terminology = self._terminology
        local = [c for c in use.coded.coding if not terminology.systems.is_standard(c.system)]
        for coding in local:
            for table in terminology.tables.values():
                for name in table.find([coding]):
                    code = coding.system or "", coding.code or ""
                    self._places[code, name].add(use.resource_type)

    def misplaced(self) -> Iterator[str]:
        """A line for each mapped code that was seen only where none of its concepts is read."""
        concepts = self._terminology.concepts
        read_in = {key: set(types_holding(concepts[key[1]])) for key in self._places}
        working = {key[0] for key, seen in self._places.items() if seen & read_in[key]}
        for (code, name), seen in sorted(self._places.items()):
            included = concepts[name].entry.includes
            is_told_already = any((code, narrower) in self._places for narrower in included)
            if code not in working and read_in[code, name] and not is_told_already:
                yield (
                    f"Never matches: {quote(code[1])} is mapped to {name}, which is read from "
                    f"{' or '.join(sorted(read_in[code, name]))}, but it is the code of "
                    f"{' and '.join(sorted(seen))} resources."
                )

    @cached_property
    def found(self) -> dict[Suggestion, Sightings]:
        """The rows that a CSV file can hold. Those that need no decision come first."""
        refusal = self._suggester.refusal
        return {new: seen for new, seen in self._lookalikes.items() if not refusal(new)}

    def withheld(self) -> Iterator[str]:
        """A line for each look-alike that gets no row, because the row would be refused."""
        for new, seen in self._lookalikes.items():
            if cause := self._suggester.refusal(new):
                yield f'No row for "{seen.display}", which looks like {new.concept}: {cause}'

    @cached_property
    def _lookalikes(self) -> dict[Suggestion, Sightings]:
        usages = [usage for usage in self._usages.values() if usage]
        for usage in usages:
            self._drop_fits_with_other_values(usage)
        rows = _Rows()
        for usage in usages:
            self._add_rows(rows, usage)
        return rows.standing()

    def _drop_fits_with_other_values(self, usage: _Usage) -> None:
        """For example, "HLA match" is a grade if its values are like `5/10`, but not if like 5."""
        texts = [as_recorded(part) for part, _ in usage.values()]
        for name, fit in list(usage.fits.items()):
            if fit.values and not all(re.search(fit.values, text) for text in texts):
                del usage.fits[name]
                self._narrow(usage.tally.use, usage.fits)

    def _best_fits(self, usage: _Usage) -> list[tuple[Concept, Likeness]]:
        keys = self._keys(usage.tally.use)
        fits = self._fits.get(keys[0], {}) if keys else usage.fits
        ranks = {name: (fit.unknown, bool(fit.doubt)) for name, fit in fits.items()}
        best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
        concepts = narrowest([self._terminology.concepts[name] for name in best])
        return [(concept, fits[concept.id]) for concept in concepts if concept.id in usage.fits]

    def _add_rows(self, rows: "_Rows", usage: _Usage) -> None:
        suggester, codes = self._suggester, codes_of(usage.tally.use.coded)
        readers = list(usage.mapped)
        for concept, fit in self._best_fits(usage):
            if codes:
                self._add_code(rows, usage, concept, fit.doubt)
                readers += suggester.readers_of(concept)
            elif not fit.doubt and (not usage.units or concept.units.find(usage.units[0])):
                rows.add(NotedSuggestion(Suggestion(concept.id, "code"), _UNCODED), usage)
        for concept in self._lacking_a_unit(usage):
            self._add_code(rows, usage, concept, "")
        for noted in suggester.for_unit(readers, usage.units):
            rows.add(noted, usage)
        for part, value in usage.values():
            rows.note_wording(readers, part)
            for noted in suggester.for_answer(readers, part):
                rows.add(noted, usage, value)

    def _lacking_a_unit(self, usage: _Usage) -> list[Concept]:
        """The concepts of a code that is mapped, but whose numbers lack the unit that they need."""
        numbers = [part for part, _ in usage.values() if _is_bare_number(part)]
        codes = codes_of(usage.tally.use.coded)
        if not (numbers and codes) or codes[0][0] in OWN_SYSTEMS:
            return []
        if any(self._suggester.can_read(usage.mapped, part) for part in numbers):
            return [concept for concept in usage.mapped if self._is_miscounted(concept, usage)]
        return [concept for concept in usage.mapped if _needs_unit(concept, numbers[0])]

    def _is_miscounted(self, concept: Concept, usage: _Usage) -> bool:
        """Whether a code that is named like "Matches (of 6)" is mapped without that unit."""
        use = usage.tally.use
        is_plain = (
            concept.entry.match_grades and not concept.under_code(use.coded.coding).grade_units
        )
        return is_plain and bool(self._suggester.unit_in_name(use, concept))

    def _add_code(self, rows: "_Rows", usage: _Usage, concept: Concept, doubt: str) -> None:
        suggester, use = self._suggester, usage.tally.use
        readers, unit = suggester.readers_of(concept), ""
        bare = [part for part, _ in usage.values() if _is_bare_number(part)]
        for reader in readers if bare or concept.entry.match_grades else ():
            if unit := suggester.unit_in_name(use, reader):
                # A list has no unit, so the row is for the one of its readers that has this unit.
                concept, readers = reader, [reader.assuming([unit])]
                break
        if bare and not unit and _needs_unit(concept, bare[0]):
            doubt = f"{doubt} {_NO_UNIT.format(concept.entry.unit)}".strip()
        suggestion = Suggestion(concept.id, "code", *codes_of(use.coded)[0])
        seen = rows.add(NotedSuggestion(suggestion, doubt), usage)
        seen.named_units.update([unit] if unit or concept.entry.match_grades else [])
        for part, value in usage.values():
            seen.values[self._sample(readers, part)] += value.count
            seen.is_readable |= self._may_be_read(readers, usage, part)

    def _may_be_read(self, readers: Sequence[Concept], usage: _Usage, part: fhir.Valued) -> bool:
        """Whether the value can be read as it is, or once its unit or answer is mapped."""
        suggester = self._suggester
        return (
            suggester.can_read(readers, part)
            or any(suggester.for_unit(readers, usage.units))
            or any(noted.suggestion.answer for noted in suggester.for_answer(readers, part))
        )

    def _sample(self, readers: Sequence[Concept], part: fhir.Valued) -> str:
        """A value as it was charted and, where that differs, the answer that it would give."""
        text = quote(as_recorded(part))
        proposed = [noted.suggestion.answer for noted in self._suggester.for_answer(readers, part)]
        worded = [
            reader for reader in readers if reader.entry.kind in ("choice", "yes-no", "count")
        ]
        values = next(filter(None, (reading(reader, part) for reader in worded)), proposed[:1])
        meaning = " or ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in values)
        return f"{text} = {meaning}" if meaning and meaning != text.lower() else text

    def csv_lines(self) -> Iterator[str]:
        columns = COLUMNS + REMARKS
        yield csv_line(columns)
        for suggestion, seen in self.found.items():
            samples = seen.samples()
            cells: dict[str, str | int] = {
                **suggestion._asdict(),
                "confirmed": UNDECIDED if seen.doubt else "",
                "unit": suggestion.unit or seen.named_unit(),
                "display": seen.display,
                "samples": AsText(samples) if _FRAGILE_CODE.fullmatch(samples) else samples,
                "results": seen.results,
                "patients": len(seen.patients - {None}),
                "seen_units": ", ".join(sorted(seen.units - {""})),
                "note": seen.doubt or (_CHECK if suggestion.kind == "code" else ""),
            }
            if _FRAGILE_CODE.fullmatch(suggestion.code):
                cells["code"] = AsText(suggestion.code)
            yield csv_line(cells.get(column) for column in columns)


class _Rows:
    """The suggestions so far, each with all the uses that gave rise to it."""

    def __init__(self) -> None:
        self._seen: dict[Suggestion, Sightings] = {}
        self._wordings: dict[tuple[str, Code], set[str]] = defaultdict(set)
        """For each concept and code of an answer, the texts that came with it."""

    def add(self, noted: NotedSuggestion, usage: _Usage, value: Tally | None = None) -> Sightings:
        """`value` is given for a suggestion that is about one value, and not about its code."""
        tally = value or usage.tally
        names = " / ".join(dict.fromkeys(tally.use.coded.wording()))
        display = as_recorded(tally.use.valued) if value and tally.use.valued else names
        seen = self._seen.setdefault(noted.suggestion, Sightings(quote(display)))
        seen.doubt = seen.doubt or noted.doubt
        seen.results += tally.count
        seen.patients |= tally.patients
        seen.units.update(map(quote, usage.units[:1]))
        return seen

    def note_wording(self, concepts: Sequence[Concept], part: fhir.Valued) -> None:
        coded = part.value_codeable_concept
        for code in codes_of(coded) if coded and coded.wording() else ():
            for concept in concepts:
                self._wordings[concept.id, code].add(plain_words(as_recorded(part)))

    def standing(self) -> dict[Suggestion, Sightings]:
        """A code such as `OTHER` comes with many texts, and mapping it would override them all."""
        for seen in self._seen.values():
            if len(seen.named_units) > 1:
                seen.doubt = seen.doubt or _SEVERAL_UNITS
            if seen.values and not seen.is_readable:
                seen.doubt = seen.doubt or _UNREADABLE
        rows = sorted(self._seen.items(), key=lambda row: (bool(row[1].doubt), row[0]))
        return {
            new: seen
            for new, seen in rows
            if len(self._wordings.get((new.concept, (new.system, new.code)), ())) < 2
            # A code that counts matches under one name and mismatches under another fits no row.
            and not (len(seen.named_units) > 1 and any(map(GRADE_UNIT.fullmatch, seen.named_units)))
        }


def _is_bare_number(part: fhir.Valued) -> bool:
    amount, quantity = amount_in(part), part.value_quantity
    return bool(amount and not amount.unit and not (quantity and (quantity.unit or quantity.code)))


def _needs_unit(concept: Concept, part: fhir.Valued) -> bool:
    entry = concept.entry
    has_one = entry.unit_optional or concept.under_code(part.code.coding).assumed_unit
    return entry.kind == "quantity" and not has_one


def holds_decisions(path: Path) -> bool:
    """Whether a CSV is more than a list of suggestions that nobody has answered."""
    rows = read_table(path, ["concept"])
    return any(row.cells.get("confirmed", "yes") not in ("", UNDECIDED) for row in rows)
