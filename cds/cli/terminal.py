"""Shows assessments in a terminal, as a hook's cards with nothing left out."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console, Group
from rich.markdown import Markdown
from rich.panel import Panel
from rich.text import Text

from cds.advice.cards import Card, PatientCards, is_shown
from cds.advice.wording import gap_text
from cds.assessment.assessment import Assessment
from cds.core.file_io import printable
from cds.models.model import Model
from cds.models.phrases import quote

_WIDEST = 110


def _panel(card: Card, assessments: Sequence[Assessment]) -> Panel:
    colour = "yellow" if card["indicator"] == "warning" else "blue"
    parts: list[Text | Markdown] = [
        Text(card["summary"], "bold"),
        Text(),
        Markdown(card["detail"], hyperlinks=False),
    ]
    if suggestions := card.get("suggestions"):
        parts.append(Text("\nSuggested:", "bold"))
        parts += [Text(f" - {suggestion['label']}") for suggestion in suggestions]
    statuses = "; ".join(f"{a.model}: {'outcome' if a.outcome else a.status}" for a in assessments)
    title = Text(f"{statuses}, {card['indicator']}")
    return Panel(Group(*parts), title=title, title_align="left", border_style=colour)


def print_patients(models: Mapping[str, Model], patients: Iterable[Sequence[Assessment]]) -> None:
    console = Console(highlight=False)
    console.width = min(console.width, _WIDEST)
    writer = PatientCards(
        models.values(),
        shows=lambda found: found.status != "not-applicable" or is_shown(found),
        in_full=True,
    )
    for assessments in patients:
        first = assessments[0]
        console.print(Text(f"\nPatient {quote(first.patient)}, as of {first.as_of}", "bold"))
        found = {models[assessment.model]: assessment for assessment in assessments}
        for card, parts in writer.cards(found):
            console.print(_panel(card, [found[model] for model in parts]))
        for assessment in assessments:
            if assessment.status == "not-applicable" and not is_shown(assessment):
                line = " ".join([assessment.reason or "", gap_text(assessment.gaps)]).strip()
                style = "yellow" if assessment.gaps else "dim"
                console.print(Text(f"{assessment.model}: not applicable. {printable(line)}", style))
