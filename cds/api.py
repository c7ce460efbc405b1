"""What `import cds` offers: load a site, read charts, assess them. `cds score` is built on it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, tzinfo
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from cds.assessment.assessment import Assessment as Assessment
from cds.chart.chart import Chart as Chart
from cds.core.errors import UserError as UserError
from cds.exports.datasets import Dataset
from cds.exports.reader import read_dataset, warnings_about
from cds.models.model import Model
from cds.settings import load_settings
from cds.site import Site as Site

StrPath: TypeAlias = str | PathLike[str]
Source: TypeAlias = StrPath | bytes | Mapping[str, Any]


def load_site(
    config: StrPath | None = None,
    *,
    mappings: StrPath | Iterable[StrPath] = (),
    models: StrPath | Iterable[StrPath] = (),
    timezone: str | tzinfo | None = None,
) -> Site:
    """Loads the built-in models and terminology, with a site's own additions.

    `config` is a TOML settings file. `mappings` and `models` are folders of the site's own files,
    and `timezone` is the hospital's, such as "Europe/Rome". As with the command's options, these
    beat the `CDS_` environment variables, which beat the file.
    """
    zone = str(timezone) if timezone else None
    options = {"mappings": _folders(mappings), "models": _folders(models), "timezone": zone}
    given = {name: value for name, value in options.items() if value}
    return Site(load_settings(Path(config) if config else None, given))


def read_charts(
    site: Site, *sources: Source | list[Source], warn: Callable[[str], object] = warnings.warn
) -> Iterator[Chart]:
    """Reads FHIR JSON, and returns an iterator with one chart for each person in it.

    A source is the path of a file or folder, a file's content as bytes, a Bundle or resource as a
    dict, or a list of those. One person's record may be spread over several. Every source is read
    before this returns, and `UserError` is raised for one that cannot be.

    If the site's settings name a `database`, the values that clinicians saved there are added.
    `warn` is called with anything that the user should know and that no assessment will say.
    """
    listed = [s for given in sources for s in (given if isinstance(given, list) else [given])]
    if not listed:
        raise UserError("give at least one file, folder or Bundle to read")
    dataset = read_dataset(list(map(_path_or_content, listed)), site.terminology)
    for warning in warnings_about(dataset):
        warn(warning)
    return _with_saved_entries(site, dataset, warn) if site.settings.database else iter(dataset)


def assess(site: Site, chart: Chart, model: str, *, as_of: date | str | None = None) -> Assessment:
    """Assesses a chart with the model that has this id, as `cds models` lists it.

    `as_of` is the day to assess on, as a date or as YYYY-MM-DD. Later records are ignored.
    It defaults to the site's `as_of` setting, or else to today.

    What the files' reports and notes say about missing inputs is in the assessment's `proposed`.
    """
    if model not in site.models:
        raise UserError(f"there is no model {model!r}; choose from {', '.join(site.models)}")
    return _assess(site, chart, [site.models[model]], _day(as_of))[0]


def _assess(site: Site, chart: Chart, models: list[Model], day: date | None) -> list[Assessment]:
    if not isinstance(chart, Chart):
        raise UserError("give one chart at a time: `read_charts` returns an iterator of them")
    if chart.terminology is not site.terminology:
        raise UserError("this chart was read with another site's mappings; read it with this site")
    assess_on_day = partial(site.assess, day=day)
    found = {model: assess_on_day(model, chart) for model in models}
    if any(assessment.lacks_inputs for assessment in found.values()):
        from cds.proposer import Proposer  # Few patients need it.

        proposer = Proposer(chart, chart.library, assess_on_day, site.settings.timezone)
        found |= proposer.propose(found).assessments
    return list(found.values())


def assess_all(site: Site, chart: Chart, *, as_of: date | str | None = None) -> list[Assessment]:
    """Assesses a chart with every one of the site's models, including those that do not apply."""
    return _assess(site, chart, list(site.models.values()), _day(as_of))


def to_json(assessments: Assessment | Sequence[Assessment]) -> str:
    """The JSON of one assessment, or of a list of them as `cds score --json` prints it."""
    return msgspec.json.format(msgspec.json.encode(assessments)).decode()


def _folders(given: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | PathLike) else list(map(Path, given))


def _path_or_content(source: Source) -> Path | bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, Mapping):
        try:
            return msgspec.json.Encoder(decimal_format="number").encode(dict(source))
        except (TypeError, ValueError, RecursionError) as error:
            raise UserError(f"a dict cannot be written as JSON: {error}") from error
    if isinstance(source, str) and source.lstrip().startswith("{"):
        # Otherwise the error would quote the whole record as the name of a missing file.
        raise UserError("a str is taken as a path; give JSON text as bytes, with text.encode()")
    if not isinstance(source, str | PathLike):
        raise UserError(f"a source is a path, bytes or a dict, and not {type(source).__name__}")
    return Path(source)


def _day(as_of: date | str | None) -> date | None:
    if as_of is None or isinstance(as_of, date):
        return as_of
    try:
        return date.fromisoformat(str(as_of))
    except ValueError:
        raise UserError("as_of: write the date as YYYY-MM-DD") from None


def _with_saved_entries(
    site: Site, dataset: Dataset, warn: Callable[[str], object]
) -> Iterator[Chart]:
    # Imported here because SQLAlchemy takes longer to load than all else that `cds score` needs.
    from cds.exports.entry_matcher import EntryMatcher

    entries = EntryMatcher(site.settings)
    charts = list(entries.with_entries(dataset, dataset.exporting_server()))
    for warning in entries.warnings():
        warn(warning)
    return iter(charts)
