"""Describes the concepts that a site can map its codes to, for `cds mappings list`."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import TypedDict

from cds.chart.resource_types import types_holding
from cds.core.errors import UserError
from cds.models.model import Model
from cds.terminology.additions import no_such
from cds.terminology.index import OWN_SYSTEMS, Code, Concept, Terminology
from cds.terminology.mapping_files import load_terminology


class ListedCode(TypedDict):
    system: str
    code: str
    display: str
    site: bool
    """Whether it comes from the site's own files."""
    unit: str | None
    """The unit that the site has given to its results that state none."""


class ListedAnswer(TypedDict):
    id: str
    title: str
    words: list[str]
    codes: list[ListedCode]


class ConceptSummary(TypedDict):
    id: str
    title: str
    kind: str
    read_from: list[str]
    unit: str | None
    units: dict[str, float]
    answers: list[ListedAnswer]
    models: list[str]
    codes: list[ListedCode]


def concept_summaries(
    terminology: Terminology, models: Collection[Model], only: str | None = None
) -> list[ConceptSummary]:
    """Every concept in order of id, or `only` the one named."""
    names = sorted(terminology.concepts)
    if only is not None:
        if only.lower() not in names:
            raise UserError(no_such("concept", only, names))
        names = [only.lower()]
    built_in = load_terminology()
    read = {model.id: _with_sources(terminology, model.all_concepts) for model in models}
    summaries = []
    for name in names:
        concept = terminology.concepts[name]
        ours = built_in.concepts.get(name)
        entry = concept.entry
        units = terminology.systems.flatten(entry.code_units)
        summaries.append(
            ConceptSummary(
                id=name,
                title=entry.title,
                kind=entry.kind,
                read_from=list(types_holding(concept)),
                unit=entry.unit,
                units=entry.units | entry.cased_units,
                answers=list(_answers(terminology, concept, built_in)),
                models=[model for model, concepts in read.items() if name in concepts],
                codes=_listed(concept.codes, ours.codes if ours else {}, units),
            )
        )
    return summaries


def _with_sources(terminology: Terminology, names: Collection[str]) -> set[str]:
    """The concepts, and those from which they take codes or answers."""
    found = [name for name in names if name in terminology.concepts]
    for name in found:
        entry = terminology.concepts[name].entry
        found += filter(None, [*entry.includes, *entry.donor_results, entry.answers_from])
        found += [entry.from_plan.structure] if entry.from_plan else []
    return set(found)


def _answer_codes(terminology: Terminology, name: str, answer: str) -> dict[Code, str]:
    entries = terminology.answer_entries(name) if name in terminology.concepts else ()
    tables = (terminology.systems.flatten(entry.codes) for own, entry in entries if own == answer)
    return {code: display for table in tables for code, display in table.items()}


def _answers(
    terminology: Terminology, concept: Concept, built_in: Terminology
) -> Iterator[ListedAnswer]:
    for answer, title in concept.answers.items():
        codes, ours = (_answer_codes(t, concept.id, answer) for t in (terminology, built_in))
        words = [word for word, meant in concept.answer_words.items() if answer in meant]
        yield ListedAnswer(id=answer, title=title, words=words, codes=_listed(codes, ours, {}))


def _listed(
    codes: dict[Code, str], ours: dict[Code, str], units: dict[Code, str]
) -> list[ListedCode]:
    return [
        ListedCode(
            system=key[0],
            code=key[1],
            display=display,
            site=key not in ours and key[0] not in OWN_SYSTEMS,
            unit=units.get(key),
        )
        for key, display in codes.items()
    ]


def concept_lines(summary: ConceptSummary, *, is_full: bool) -> Iterator[str]:
    """In brief, the built-in codes are only counted, and the site's own are listed."""
    answers = summary["answers"]
    kind = f"{summary['kind']} in {summary['unit']}" if summary["unit"] else summary["kind"]
    yield f"{summary['id']}: {summary['title']} ({kind})"
    details = {
        "answers": [answer["id"] for answer in answers],
        "models": summary["models"],
        "read from": summary["read_from"] if is_full else [],
        "units": [f"{unit} = {f:g}" for unit, f in summary["units"].items()] if is_full else [],
        "codes": _counted(summary["codes"]),
    }
    yield from (f"  {label}: {', '.join(texts)}" for label, texts in details.items() if texts)
    yield from (f"    {_code_text(code)}" for code in summary["codes"] if is_full or code["site"])
    yield from _answer_lines(answers, is_full=is_full)


def _answer_lines(answers: list[ListedAnswer], *, is_full: bool) -> Iterator[str]:
    for answer in answers:
        codes = [code for code in answer["codes"] if is_full or code["site"]]
        if is_full or codes:
            yield f"  answer {answer['id']}: {', '.join(answer['words'])}"
        yield from (f"    {_code_text(code)}" for code in codes)


def _counted(codes: list[ListedCode]) -> list[str]:
    counts = Counter("of the site's" if code["site"] else "built in" for code in codes)
    return [f"{count} {origin}" for origin, count in counts.items()]


def _code_text(code: ListedCode) -> str:
    unit = code["unit"] and f"[in {code['unit']} if it has no unit]"
    parts = f"{code['system']}|{code['code']}", code["display"], unit, code["site"] and "[site]"
    return " ".join(part for part in parts if part)
