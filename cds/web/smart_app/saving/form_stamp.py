"""The `nonce` of a page's form, which also says what the page knew when it was shown."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.models.model import Model


class FormStamp(NamedTuple):
    seed: str
    """With the typed values it gives the entries' ids, so a form sent twice is saved once."""
    newest: float = 0
    """When the last entry that the page knew of was made."""
    episode: str = ""
    """A digest of day 0 and the donor."""

    @classmethod
    def of_page(
        cls, model: Model, found: Assessment | None, saved: Sequence[Entry], seed: str = ""
    ) -> "FormStamp":
        newest = max((entry.made for entry in saved), default=0)
        return cls(seed or secrets.token_hex(16), newest, _digest(model, found) if found else "")

    @classmethod
    def parse(cls, nonce: str) -> "FormStamp":
        """Any other text is taken as the seed of a page that knew nothing."""
        try:
            seed, newest, episode = nonce.split("_")
            return cls(seed, float(newest), episode)
        except ValueError:
            return cls(nonce)

    @property
    def nonce(self) -> str:
        return "_".join(map(str, self))

    def knew(self, model: Model, found: Assessment, entries: Sequence[Entry]) -> bool:
        """Whether the page showed this episode, and each of these entries."""
        is_same_episode = self.episode in ("", _digest(model, found))
        return is_same_episode and all(entry.made <= self.newest for entry in entries)


def _digest(model: Model, found: Assessment) -> str:
    episode = episode_of(model, found)
    shown = episode and (episode.day, episode.is_plan, found.donor)
    return f"{crc32(repr(shown).encode()):x}"
