"""A card's detail: what must be said, and then as much else as fits in about 100 words.

Caveats come first, and are never cut to make room. Then come the score, the day and one table,
whose rows are what the card asks for and the inputs that decide the tier. A last line counts what
was left out. Several models that share a card share all of these.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

from cds.advice import caveats, explanation_wording, questions, wording
from cds.advice.card_table import CardTable
from cds.advice.plain_words import counted, named, without_addresses
from cds.advice.proposal_wording import proposal_text, together_text
from cds.advice.questions import Answers
from cds.assessment.assessment import Assessment, Proposal, Rejection
from cds.assessment.explanation import Explanation
from cds.core.markdown import blocks, bullets, escape, listed
from cds.models.phrases import capitalised

WORDS = 110
"""The most that a card's summary and detail have together, unless what must be said needs more."""
MOST_ROWS = 3
_MOST_OF_A_KIND = 2  # Of gaps, and of rejected results. The rest are counted.
_MOST_GAPS_IN_FULL = 20
_SHORTEST_ROW = 3
_WORDS_FOR_THE_FRAME = 10  # The table's header and the last line.


class CardDetail:
    """`has_app` says whether the card links to the app. `in_full` leaves nothing out."""

    def __init__(self, answers: Answers, summary: str, *, has_app: bool, in_full: bool) -> None:
        self._answers, self._summary = answers, summary
        self._has_app, self._in_full = has_app, in_full
        self._explanations = [Explanation(model, found) for model, found in answers.items()]
        self._room = (math.inf if in_full else WORDS) - _WORDS_FOR_THE_FRAME - _words(summary)
        self._has_tier = any(found.tier for found in answers.values())
        self._table = CardTable(self._explanations, in_full)
        self._rows = self._table.rows
        self._proposed: dict[tuple[str, str], str] = {}
        self._rejected: set[tuple[str, ...]] = set()

    def markdown(self) -> str:
        """Spends the words in order of importance, and then lays them out in order of reading."""
        asks = self._asks()
        notes = self._kept(self._caveats())
        meanings = self._kept(self._meanings())
        evidence = self._kept(self._evidence())
        proposals = self._keep_proposals(asks)
        together = self._kept(self._together()) if self._proposed else []
        timing = self._kept(self._timings(only_unusual=True))
        others = self._table.candidates()
        if self._has_tier or not asks:
            self._add_row(next(others, None), must=True)
        self._keep_rows(asks)
        scores = self._fitting(self._scores())
        has_room = self._add_next_row(others)
        timing = timing or self._fitting(self._timings(only_unusual=False))
        while has_room:
            has_room = self._add_next_row(others)
        for found, proposal in proposals:
            self._add_proposal(found, proposal)
        notes += self._other_rejections()
        courses = self._fitting(wording.course(*each) for each in self._answers.items())
        evidence = evidence or self._fitting(self._evidence(even_without_a_tier=True))
        return blocks(
            bullets(map(escape, notes)),
            self._proposal_block(together),
            escape(" ".join([*meanings, *scores, *timing, *courses])),
            self._table.markdown(),
            escape(" ".join([*evidence, *self._left_out()])),
        )

    def _kept(self, texts: Iterable[str]) -> list[str]:
        kept = list(dict.fromkeys(filter(None, texts)))
        self._room -= sum(map(_words, kept))
        return kept

    def _fitting(self, texts: Iterable[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if text and self._spend(text)]

    def _spend(self, text: str, must: bool = False) -> bool:
        if (words := _words(text)) > self._room and not must:
            return False
        self._room -= words
        return True

    def _by_model(self, texts: list[list[str]]) -> Iterator[str]:
        """Takes each model's sentences, and names the model of any that the others do not share."""
        for model, own in zip(self._answers, texts, strict=True):
            for text in filter(None, own):
                is_shared = len(texts) == 1 or all(text in others for others in texts)
                yield text if is_shared else f"{questions.name_of(model)}: {text}"

    # What must be said.

    def _caveats(self) -> Iterator[str]:
        answers = self._answers
        gaps = [gap for found in answers.values() for gap in found.gaps]
        if self._in_full:
            yield wording.gap_text(gaps, _MOST_GAPS_IN_FULL)
        else:
            yield wording.gap_text(list(map(without_addresses, gaps)), _MOST_OF_A_KIND)
        yield from questions.comparison(answers, self._summary)
        yield from self._by_model([caveats.notes(*each) for each in answers.items()])
        yield from self._rejections()
        most = None if self._in_full else wording.MOST_ASKS
        if all(found.tier for found in answers.values()):
            yield wording.missing_but_settled(*answers.items(), most=most)
        else:
            settled = [[wording.missing_but_settled(each, most=most)] for each in answers.items()]
            yield from self._by_model(settled)

    def _rejections(self) -> Iterator[str]:
        if not any(found.rejected for found in self._answers.values()):
            return
        mattering = {}
        for each in self._explanations:
            found = each.found
            for result in found.rejected if self._in_full else caveats.rejections_that_matter(each):
                mattering[_key(result)] = each.model, result
        self._rejected.update(mattering)
        shown = list(mattering.values())[: None if self._in_full else _MOST_OF_A_KIND]
        yield from (wording.rejection_text(model, result) for model, result in shown)
        if more := list(mattering.values())[len(shown) :]:
            names = list(dict.fromkeys(named(model, result.input) for model, result in more))
            names[wording.MOST_ASKS :] = ["others"] * (len(names) > wording.MOST_ASKS)
            yield f"Also not used: {counted(len(more), 'result')} for {listed(names)}."

    def _meanings(self) -> Iterator[str]:
        """What each tier means for the patient, where the summary had no room for that."""
        for model, found in self._answers.items():
            if found.outcome:
                yield model.definition.after_outcome.advice
            elif (meaning := wording.meaning(model, found)) not in self._summary:
                if len(self._answers) > 1:
                    # Each model's figure is beside the other's, which is comparison enough.
                    yield f"{questions.name_of(model)}: {meaning.partition(', against')[0]}."
                else:
                    yield f"{capitalised(found.tier or '')} risk: {meaning}."

    def _evidence(self, even_without_a_tier: bool = False) -> Iterator[str]:
        for model, found in self._answers.items():
            if found.tier or (even_without_a_tier and not found.outcome):
                evidence = model.definition.evidence
                name = f"{questions.name_of(model)}: " if len(self._answers) > 1 else ""
                yield f"{name}{evidence.line}" if name else f"{evidence.line} {evidence.source}."

    def _timings(self, only_unusual: bool) -> Iterator[str]:
        for model, found in self._answers.items():
            anchor = found.anchor
            if not only_unusual or (anchor and (anchor.planned or anchor.label)):
                yield wording.timing(model, found)

    def _asks(self) -> list[str]:
        """The first model's come first, as they are the ones that the summary names.

        Beside a tier there is one fewer, to leave a row for what decides it.
        """
        if self._in_full:
            lists = [wording.wanted(found) for found in self._answers.values()]
            return list(dict.fromkeys(chain(*lists)))
        names = dict.fromkeys(chain(*map(wording.asks, self._answers.values())))
        return list(names)[: wording.MOST_ASKS - self._has_tier]

    # Proposals.

    def _keep_proposals(self, asks: list[str]) -> list[tuple[Assessment, Proposal]]:
        """Keeps those that would change the answer, and returns the others that may be shown."""
        others = []
        for found in self._answers.values():
            consequences = set()
            for proposal in found.proposed:
                if not (found.tier or proposal.input in asks or self._in_full):
                    continue
                consequence = proposal.input, proposal.if_confirmed
                is_news = proposal.if_confirmed != (found.tier or found.status)
                is_first = not (found.tier or self._proposed)
                if (is_news and consequence not in consequences) or is_first:
                    self._add_proposal(found, proposal, must=True)
                else:
                    others.append((found, proposal))
                consequences.add(consequence)
        return others

    def _add_proposal(self, found: Assessment, proposal: Proposal, must: bool = False) -> None:
        """Its quote follows it, so that the clinician can see what it rests on."""
        key = proposal.input, proposal.text
        if key not in self._proposed:
            text = f'{proposal_text(self._answers, found, proposal)} "{proposal.quote}"'
            if self._spend(text if self._proposed else f"{self._heading()} {text}", must):
                self._proposed[key] = text
                # It asks for its input, so that needs no row as well.
                if not (found.tier or self._in_full) and (row := self._rows.pop(key[0], None)):
                    self._room += sum(map(_words, row))

    def _heading(self) -> str:
        return f"Not counted until confirmed{'' if self._has_app else ' and charted'}:"

    def _together(self) -> Iterator[str]:
        """What all of the proposals would give, unless one of them gives that alone."""
        texts = []
        for model, found in self._answers.items():
            is_given = found.if_all_confirmed in [each.if_confirmed for each in found.proposed]
            is_news = self._in_full or not (is_given or found.if_all_confirmed == found.tier)
            texts.append([together_text(model, found)] * is_news)
        return self._by_model(texts)

    def _proposal_block(self, together: list[str]) -> str:
        if not self._proposed:
            return ""
        lines = bullets(map(escape, self._proposed.values()))
        return blocks(f"**{self._heading()}**", lines, escape(" ".join(together)))

    def _proposals_left(self) -> int:
        proposed = {(p.input, p.text) for found in self._answers.values() for p in found.proposed}
        return len(proposed) - len(self._proposed)

    # What else fits.

    def _other_rejections(self) -> Iterator[str]:
        for model, found in self._answers.items():
            for result in found.rejected[:_MOST_OF_A_KIND]:
                text = wording.rejection_text(model, result)
                if _key(result) not in self._rejected and self._spend(text):
                    self._rejected.add(_key(result))
                    yield text

    def _scores(self) -> Iterator[str]:
        for each in self._explanations:
            found = each.found
            # With many inputs missing, a range is so wide that it says nothing.
            is_telling = len(found.missing) < wording.MOST_ASKS and not found.doubts
            if found.tier or self._in_full or (is_telling and len(self._answers) == 1):
                yield explanation_wording.score_and_margin(each, not self._in_full)
        if all(map(explanation_wording.no_input_decides, self._explanations)):
            yield explanation_wording.NO_INPUT_DECIDES

    def _keep_rows(self, asks: list[str]) -> None:
        shown = {name for name, _ in self._proposed}
        for name in asks:
            if name not in self._rows and (self._in_full or name not in shown):
                self._add_row(name, must=True)

    def _add_next_row(self, names: Iterator[str]) -> bool:
        """Finding the next input can take some work, so it first sees whether a row could fit."""
        is_full = len(self._rows) >= MOST_ROWS and not self._in_full
        return not is_full and self._room >= _SHORTEST_ROW and self._add_row(next(names, None))

    def _add_row(self, name: str | None, must: bool = False) -> bool:
        if name is None:
            return False
        row = self._table.row(name)
        if has_room := self._spend(" ".join(row), must):
            self._rows[name] = row
        return has_room

    def _left_out(self) -> Iterator[str]:
        answers = self._answers.values()
        shown = {*self._rows, *(name for name, _ in self._proposed)}
        names = {n for each in self._explanations for n in (*each.recorded, *each.found.missing)}
        needed = {name for found in answers for name in wording.wanted(found)} - shown
        rejected = {_key(result) for found in answers for result in found.rejected}
        parts = []
        if inputs := len((names | needed) - shown):
            parts.append(counted(inputs, "more input") + f" ({len(needed)} needed)" * bool(needed))
        if proposals := self._proposals_left():
            parts.append(f"{counted(proposals, 'value')} to confirm")
        if unused := len(rejected - self._rejected):
            parts.append(counted(unused, "unused result"))
        if parts:
            yield f"{'In the app' if self._has_app else 'Not shown'}: {', '.join(parts)}."


def _key(result: Rejection) -> tuple[str, ...]:
    """The same for a result that several models reject."""
    return result.input, result.source, result.original or ""


def _words(text: str) -> int:
    return len(text.split())
