"""The words by which `cds mappings gaps` judges names and values, from `names.toml`."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator

from cds.core.toml_files import Strict, read_toml

Words: TypeAlias = Annotated[frozenset[str], BeforeValidator(str.split)]

_WORD = re.compile(r"[^\W_]+")


class Names(Strict):
    joining: Words
    neutral_in_events: Words
    neutral_in_tests: Words
    other: Words
    no_answer: Words
    negating: Words
    other_for: dict[str, Words]
    names: dict[str, list[str]]


@cache
def load_names() -> Names:
    return Names.model_validate(read_toml(Path(__file__).with_name("names.toml")))


def words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))
