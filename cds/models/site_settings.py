"""Binds the numbers under `[site.MODEL]` in a site's settings into that model's definition.

There are two sorts. An exclusion that names a `setting` takes its limit from there. A `site_scaled`
term takes the site's mean and standard deviation, from `INPUT-mean` and `INPUT-sd`.
"""

import math
from collections.abc import Mapping

from cds.models.definition import Definition, Exclusion


def scaled_inputs(definition: Definition) -> list[str]:
    return [term.inputs[0] for term in definition.score.all_terms() if term.site_scaled]


def _scaling_names(definition: Definition) -> list[str]:
    return [f"{name}-{figure}" for name in scaled_inputs(definition) for figure in ("mean", "sd")]


def setting_names(definition: Definition) -> list[str]:
    limits = [exclusion.setting for exclusion in definition.exclusions if exclusion.setting]
    return [*limits, *_scaling_names(definition)]


def bind(definition: Definition, settings: Mapping[str, float]) -> Definition:
    """Raises ValueError for settings that the model does not have, or that are incomplete."""
    names = setting_names(definition)
    for name, value in settings.items():
        if name not in names:
            raise ValueError(f"there is no setting '{name}' (it has: {', '.join(names) or 'none'})")
        if not 0 < value < math.inf:
            raise ValueError(f"'{name}' must be above 0")
    exclusions = [_with_limit(exclusion, settings) for exclusion in definition.exclusions]
    return _with_scaling(definition.model_copy(update={"exclusions": exclusions}), settings)


def _with_limit(exclusion: Exclusion, settings: Mapping[str, float]) -> Exclusion:
    if exclusion.setting is None or exclusion.setting not in settings:
        return exclusion
    side = "above" if exclusion.above is not None else "below"
    return exclusion.model_copy(update={side: settings[exclusion.setting]})


def _with_scaling(definition: Definition, settings: Mapping[str, float]) -> Definition:
    """Site-scaled terms are used only once the site has given all their means and deviations."""
    names = _scaling_names(definition)
    if not names:
        return definition
    absent = [name for name in names if name not in settings]
    if absent and absent != names:
        raise ValueError(f"also set {', '.join(absent)}")
    inputs, terms = dict(definition.inputs), []
    for term in definition.score.all_terms():
        name = term.inputs[0]
        if not term.site_scaled:
            terms.append(term)
        elif absent:
            del inputs[name]
        else:
            mean, sd = settings[f"{name}-mean"], settings[f"{name}-sd"]
            terms.append(term.model_copy(update={"center": mean, "scale": sd}))
            spread = {"typical": mean, "range": (mean - 2 * sd, mean + 2 * sd)}
            inputs[name] = inputs[name].model_copy(update=spread)
    return definition.model_copy(
        update={
            "inputs": inputs,
            "score": definition.score.with_terms(terms),
            "unscaled_note": definition.unscaled_note if absent else None,
        }
    )
