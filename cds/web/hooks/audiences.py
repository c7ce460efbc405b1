"""Who sees which cards, by a site's `[show.MODEL]` settings.

A card is *withheld* only from a viewer who is known to be outside its audience. A code can show
that only if the setting lists codes of the same system.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from cds.advice.cards import PatientCard
from cds.assessment.assessment import Assessment
from cds.core.errors import UserError
from cds.fhir.viewer import ENCOUNTER_TEMPLATES, USER_TEMPLATES, Codings, Post, Viewer
from cds.models.model import Model
from cds.settings import CardLimit, Settings
from cds.terminology.index import Code, Systems, plain_system

ReadViewer: TypeAlias = Callable[[bool, bool], Viewer]
"""Reads the user if given True first, and the encounter if given True second."""


class _Standard(NamedTuple):
    """The HL7 codes that a setting may give without their system."""

    systems: Sequence[str]
    codes: Sequence[str]


_ROLES = _Standard(
    [
        "http://terminology.hl7.org/CodeSystem/practitioner-role",
        "http://hl7.org/fhir/practitioner-role",
    ],
    ["doctor", "nurse", "pharmacist", "researcher", "teacher", "ict"],
)
_CLASSES = _Standard(
    ["http://terminology.hl7.org/CodeSystem/v3-ActCode"],
    ["ACUTE", "AMB", "EMER", "FLD", "HH", "IMP", "NONAC", "OBSENC", "PRENC", "SS", "VR"],
)
_KINDS_OF = {"IMP": ("ACUTE", "NONAC")}


class _CodeChoice:
    """The codes that one key of the setting lists."""

    def __init__(
        self, place: str, listed: Sequence[str], systems: Systems, standard: _Standard | None = None
    ) -> None:
        self._systems = systems
        self.codes = {code for text in listed for code in self._parse(place, text, standard)}

    def _parse(self, place: str, text: str, standard: _Standard | None) -> list[Code]:
        system, _, code = (part.strip() for part in text.rpartition("|"))
        if standard and (not system or self._systems.uri(system) in standard.systems):
            if code not in standard.codes:
                known = ", ".join(standard.codes)
                raise UserError(f"{place}: '{text}' is neither SYSTEM|CODE nor one of {known}")
            codes = code, *_KINDS_OF.get(code, ())
            return [self._plain(uri, each) for uri in standard.systems for each in codes]
        if not (code and ":" in self._systems.uri(system)):
            raise UserError(f"{place}: write '{text}' as SYSTEM|CODE, with the system's URI")
        return [self._plain(system, code)]

    def _plain(self, system: str, code: str) -> Code:
        return plain_system(self._systems.uri(system)), code.strip().lower()

    def rules_out(self, codings: Codings) -> bool:
        given = {self._plain(c.system, c.code) for c in codings if c.system and c.code}
        comparable = {system for system, _ in self.codes} & {system for system, _ in given}
        return bool(comparable) and given.isdisjoint(self.codes)


class _Audience:
    def __init__(self, place: str, limit: CardLimit, systems: Systems) -> None:
        self.limit = limit
        self._roles = _CodeChoice(f"{place}.roles", limit.roles, systems, _ROLES)
        self._specialties = _CodeChoice(f"{place}.specialties", limit.specialties, systems)
        place = f"{place}.encounter_classes"
        self._classes = _CodeChoice(place, limit.encounter_classes, systems, _CLASSES)

    def leaves_out(self, viewer: Viewer) -> bool:
        needs_user, _ = _needs([self.limit])
        is_outsider = needs_user and all(map(self._leaves_out_post, viewer.posts))
        return is_outsider or self._classes.rules_out(viewer.encounter_class)

    def _leaves_out_post(self, post: Post) -> bool:
        """Either a listed role or a listed specialty is enough."""
        choices = (self._roles, post.roles), (self._specialties, post.specialties)
        return all(choice.rules_out(codings) for choice, codings in choices if choice.codes)


class Audiences:
    """Raises UserError for a mistake in the setting."""

    def __init__(self, settings: Settings, models: Iterable[Model]) -> None:
        by_id = {model.id: model for model in models}
        self._of: dict[Model, _Audience] = {}
        for name, limit in settings.show.items():
            if name not in by_id:
                raise UserError(f"show: there is no model '{name}' (there are: {', '.join(by_id)})")
            model = by_id[name]
            self._of[model] = _Audience(f"show.{name}", limit, model.terminology.systems)

    def withheld(
        self, cards: Iterable[PatientCard], found: Mapping[Model, Assessment], read: ReadViewer
    ) -> set[Model]:
        """The models whose part of these cards is not for this viewer."""
        withheld, undecided = set(), []
        for written in cards:
            for model in written.parts.keys() & self._of.keys():
                if self._of[model].limit.warnings_only and not _cannot_wait(written, found):
                    withheld.add(model)
                else:
                    undecided.append(model)
        if any(needs := _needs(self._of[model].limit for model in undecided)):
            viewer = read(*needs)
            withheld.update(model for model in undecided if self._of[model].leaves_out(viewer))
        return withheld


def viewer_prefetch(settings: Settings, models: Iterable[Model]) -> dict[str, str]:
    """The prefetch templates that these models' limits need."""
    user, encounter = _needs(settings.show[m.id] for m in models if m.id in settings.show)
    return (USER_TEMPLATES if user else {}) | (ENCOUNTER_TEMPLATES if encounter else {})


def _needs(limits: Iterable[CardLimit]) -> tuple[bool, bool]:
    """Whether any of them turns on the user, and whether any turns on the encounter."""
    user = encounter = False
    for limit in limits:
        user |= bool(limit.roles or limit.specialties)
        encounter |= bool(limit.encounter_classes)
    return user, encounter


def _cannot_wait(written: PatientCard, found: Mapping[Model, Assessment]) -> bool:
    """Whether "warnings only" lets the card through. What could not be read may hide a warning."""
    return written.card["indicator"] == "warning" or any(
        found[model].lead or found[model].gaps or _offers_what_all_need(model, found[model])
        for model in written.parts
    )


def _offers_what_all_need(model: Model, found: Assessment) -> bool:
    needed = {action.id for action in model.definition.actions if action.always}
    return any(due.action in needed for due in found.actions)
