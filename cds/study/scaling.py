"""Takes a site's means and standard deviations from its cohort, and fixes them in the model."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.models.formulas import Logistic, Odds
from cds.models.loader import bind_model
from cds.models.model import Model
from cds.models.site import bind, scaled_inputs
from cds.site import Site
from cds.study.cohort import Cohort, load_cohort


def scaled_cohort(site: Site, model: Model, path: Path, outcomes: Path) -> tuple[Cohort, list[str]]:
    """The cohort under a model that no setting can rescale, and what was decided."""
    names = scaled_inputs(model.unbound)
    if not names:
        return load_cohort(site, model, path, outcomes), []
    # Any figures will do to make these inputs, so that their values are read.
    probe = _fixed(model, path, dict.fromkeys(names, (1.0, 1.0)))
    others = probe.scored - set(names)
    patients = load_cohort(site, probe, path, outcomes).patients
    usable = [patient for patient in patients if others <= patient.values.keys()]
    complete = [patient for patient in usable if patient.values.keys() >= set(names)]
    figures = {}
    if len(complete) >= max(len(usable) / 2, 2):
        for name in names:
            values = [float(patient.values[name]) for patient in complete]
            if len(set(values)) == 1:
                raise UserError(f"{path}: every patient has the same {name}, so it has no scale")
            figures[name] = float(f"{fmean(values):.6g}"), float(f"{stdev(values):.6g}")
        remarks = [
            f"{probe.label(name)}: mean {mean:g} and SD {sd:g} in {len(complete):,} local patients."
            for name, (mean, sd) in figures.items()
        ]
    else:
        remarks = [
            f"Only {len(complete):,} of {len(usable):,} patients have all of {listed(names)}. "
            "That is under half, so the calibrated model leaves them out."
        ]
    if model.definition.inputs.keys() >= set(names):
        remarks.append(f"Remove the means and SDs under [site.{model.id}] when serving this file.")
    return load_cohort(site, _fixed(model, path, figures), path, outcomes), remarks


def _fixed(model: Model, path: Path, figures: Mapping[str, tuple[float, float]]) -> Model:
    """The model with these means and deviations written in or, with none, without their terms."""
    settings = {f"{name}-mean": mean for name, (mean, _) in figures.items()}
    settings |= {f"{name}-sd": sd for name, (_, sd) in figures.items()}
    bound = bind(model.unbound, settings)
    assert isinstance(bound.score, Logistic | Odds)
    terms = [term.model_copy(update={"site_scaled": False}) for term in bound.score.terms]
    left_out = [n for n in model.unbound.inputs if n not in bound.inputs]
    labels = listed([model.label(name) for name in left_out]) if left_out else ""
    changes = {
        "score": bound.score.model_copy(update={"terms": terms}),
        "exclusions": model.definition.exclusions,
        "unscaled_note": f"Not used, as the calibration lacked them: {labels}." if labels else None,
    }
    return bind_model(path, bound.model_copy(update=changes), model.terminology, {})
