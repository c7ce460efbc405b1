"""`cds dosimetry`: gives a plan's volumes and maximum doses, or a table for a study."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import INCOMPLETE_EXIT, print_json, warn
from cds.core.allowance import one_allowance
from cds.core.errors import UserError
from cds.core.file_io import printable, write_file
from cds.core.folders import files_under
from cds.dosimetry.plan_files import file_at
from cds.dosimetry.plan_inputs import PlanInputs
from cds.dosimetry.plan_reader import NotAPlanFile, identify, plans_named, read_plans
from cds.dosimetry.treatment_plan import Structure, TreatmentPlan
from cds.models.phrases import quote
from cds.settings import Settings
from cds.terminology.mapping_files import load_terminology


@click.command("dosimetry")
@click.argument("paths", metavar="FILE...", type=Path, nargs=-1, required=True)
@click.option("--json", is_flag=True, help="Print one list, with an object for each structure.")
@click.option("--plan", metavar="NAME", help="The plan to take from a comparison of several.")
@click.option("--out", type=Path, metavar="FILE.csv", help="Write a table of many patients' plans.")
@click.option("--inputs", metavar="CSV", help="With --out: the other inputs, to join by patient.")
@options.site_options
def command(paths: Sequence[Path], **flags: Any) -> None:
    """Give each structure's volume and maximum dose in a radiotherapy plan.

    A plan is an Eclipse DVH export, or a DICOM structure set and dose, gzipped or not. A FILE may
    be a folder. With --out, it reads many patients' plans into a table for `cds calibrate`, and
    exits with 3 if the table was written but some plan could not be read.
    """
    if flags["out"] and flags["json"]:
        raise click.UsageError("give either --json or --out")
    settings = options.settings_from(flags)
    if settings.out and not flags["json"]:
        _write_table(paths, settings.out, settings)
    elif flags["inputs"]:
        raise click.UsageError("--inputs goes with --out")
    else:
        _show(_read(paths, settings.plan), settings)


def _files_in(paths: Sequence[Path]) -> list[Path]:
    found = (file for path in paths for file in (files_under(path) if path.is_dir() else [path]))
    return list(dict.fromkeys(found))


def _read(paths: Sequence[Path], plan_name: str | None) -> list[TreatmentPlan]:
    files = []
    for path in _files_in(paths):
        try:
            files.append(identify(file_at(path)))
        except NotAPlanFile as error:
            if path in paths:
                raise
            warn(f"Passed over {error}")
    if not files:
        raise UserError(f"{paths[0]}: it holds no Eclipse DVH export and no DICOM")
    with one_allowance():
        return plans_named(read_plans(files), plan_name, files[0].file.name)


def _show(plans: list[TreatmentPlan], settings: Settings) -> None:
    if not settings.as_json:
        inputs = PlanInputs(load_terminology(settings.mappings))
        texts = ("\n".join(map(printable, _plan_lines(plan, inputs))) for plan in plans)
        click.echo("\n\n".join(texts))
        return
    listed = []
    for plan in plans:
        name = plan.name if len(plans) > 1 else None
        listed += [_as_json(structure, name) for structure in plan.structures]
    print_json(listed)
    for line in dict.fromkeys(line for plan in plans for line in _remarks(plan)):
        warn(line)


def _as_json(structure: Structure, plan: str | None) -> dict[str, str | float | None]:
    extra = {
        "dmax_at_least_gy": structure.dmax_at_least_gy,
        "note": structure.note or None,
        "plan": plan,
    }
    return {
        "structure": structure.name,
        "volume_cm3": structure.volume_cm3,
        "dmax_gy": structure.dmax_gy,
    } | {key: value for key, value in extra.items() if value is not None}


def _remarks(plan: TreatmentPlan) -> Iterator[str]:
    if plan.empty:
        yield f"Left out, as points or with no volume: {', '.join(map(quote, plan.empty))}."
    yield from plan.notes


def _plan_lines(plan: TreatmentPlan, inputs: PlanInputs) -> Iterator[str]:
    title = f"Plan {quote(plan.name)}" if plan.name else "Plan"
    yield f"{title}, of patient {quote(plan.patient.id)}" if plan.patient.id else title
    yield ""
    width = max(map(len, ["Structure", *(quote(each.name) for each in plan.structures)]))
    yield f"{'Structure':{width}}  Volume (cm3)  Maximum (Gy)"
    for each in plan.structures:
        volume = "unknown" if each.volume_cm3 is None else f"{each.volume_cm3:.2f}"
        dose = "unknown" if each.dmax_gy is None else f"{each.dmax_gy:.3f}"
        if each.dmax_at_least_gy is not None:
            dose = f">= {each.dmax_at_least_gy:.3f}"
        yield f"{quote(each.name):{width}}  {volume:>12}  {dose:>12}  {each.note}".rstrip()
    yield from _remarks(plan)
    yield ""
    for found in inputs.values(plan):
        said = found.why_not or f"{inputs.text(found)}, from {found.structure}"
        yield f"{inputs.concepts[found.input].entry.title}: {said}"


def _write_table(paths: Sequence[Path], out: Path, settings: Settings) -> None:
    from cds.dosimetry.plan_table import OtherInputs, PlanTable
    from cds.exports.progress import progress_bars

    if out.suffix.lower() != ".csv" or not out.parent.is_dir():
        raise UserError(f"{out}: --out names a .csv file, in a folder that exists")
    if settings.inputs and settings.inputs.resolve() == out.resolve():
        raise UserError(f"{out}: it is also --inputs, and would be lost; name a new file")
    others = OtherInputs(settings.inputs)
    table = PlanTable(PlanInputs(load_terminology(settings.mappings)))
    with progress_bars() as progress:
        table.read(_files_in(paths), settings.plan, progress)
    failures = (f"Not read: {failure}" for failure in table.failures)
    for line in (*table.remarks, *others.remarks(table), *failures):
        warn(line)
    if not table.values:
        raise UserError(f"{paths[0]}: no plan in it could be read, so nothing was written")
    write_file(out, "".join(table.csv_lines(others)), private=True)
    click.echo(
        f"Wrote {out}. Plans read: {len(table.values):,}, of which {table.complete():,} gave every "
        f"value. Plans or files not read: {len(table.failures):,}."
    )
    if not settings.inputs:
        click.echo("`cds calibrate` also needs the model's other inputs: join them with --inputs.")
    if table.failures:
        sys.exit(INCOMPLETE_EXIT)
