"""The overrides that the mock EHR has sent. It remembers them, as the service never lists them."""

import threading
from datetime import UTC, datetime
from typing import NamedTuple

from cds.advice.override_reasons import reason_for
from cds.demo.cds_client import CdsClient, Exchange, assessments_on
from cds.demo.resource_store import AlreadyDone, dig, each
from cds.fhir.stories import Json


class SentOverride(NamedTuple):
    hook: Exchange
    """The call that gave the card."""
    card: Json
    reason: Json
    comment: str
    time: datetime

    def models(self) -> list[str]:
        return [found["model"] for found in assessments_on(self.card)]

    def concerns(self, hook: Exchange) -> bool:
        """Whether it would hide its card from this call. Cards at signing are overridden apart."""
        is_for_team = reason_for(self.reason["code"]).days is None
        return (hook.patient, hook.basket is None) == (
            self.hook.patient,
            self.hook.basket is None,
        ) and (is_for_team or hook.user == self.hook.user)


def _topic(card: Json) -> object:
    """What a card is about. Unlike its `uuid`, this is the same in every call."""
    return dig(card, "source", "topic", "code")


class SentOverrides:
    def __init__(self, client: CdsClient) -> None:
        self._client = client
        self._changing = threading.Lock()
        self._sent: list[SentOverride] = []
        self._over: set[datetime] = set()
        """The times of those whose card has come back, as after Undo in the app."""

    def forget(self) -> None:
        with self._changing:
            self._sent, self._over = [], set()

    def send(self, hook: Exchange, card: Json, reason: Json, comment: str) -> None:
        """Raises AlreadyDone if the card has been overridden since `hook` showed it."""
        given = {"reason": reason} | ({"userComment": comment} if comment else {})
        with self._changing:
            for sent in self._sent:
                is_same = sent.concerns(hook) and _topic(sent.card) == _topic(card)
                if is_same and sent.time > hook.time:
                    raise AlreadyDone(
                        f"that card was already overridden ({sent.reason['display']})"
                    )
            self._client.send_feedback(
                hook, card, {"outcome": "overridden", "overrideReason": given}
            )
            self._sent.append(SentOverride(hook, card, reason, comment, datetime.now(UTC)))

    def hiding(self, hook: Exchange) -> list[SentOverride]:
        """Returns the latest override of each card that this call's answer lacks."""
        shown = {_topic(card): card["summary"] for card in each(hook.received, "cards")}
        hidden = {}
        for sent in self._sent:
            if not sent.concerns(hook) or sent.time in self._over:
                continue
            topic = _topic(sent.card)
            if topic not in shown:
                hidden[topic] = sent
            elif shown[topic] == sent.card["summary"] and hook.time > sent.time:
                self._over.add(sent.time)
        return list(hidden.values())
