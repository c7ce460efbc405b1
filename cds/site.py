"""A site's models, loaded once with its settings, and the clock that they are assessed on."""

from datetime import UTC, date, datetime

from cds.assessment.assess import assess
from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.models.loader import load_models
from cds.models.model import Model
from cds.settings import Settings
from cds.terminology.mapping_files import load_terminology


class Site:
    """One hospital's settings, with the terminology and the models that they select."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.terminology = load_terminology(settings.mappings)
        self.models = load_models(
            self.terminology, settings.site, settings.models, settings.disable
        )

    def as_of(self) -> date:
        """The day that the settings fix or else, as a `datetime`, the present moment."""
        return self.settings.as_of or datetime.now(self.settings.timezone or UTC)

    def today(self) -> str:
        """The as-of day in ISO form. With no time zone set, a patient's own day may differ."""
        return self.as_of().isoformat()[:10]

    def assess(
        self, model: Model, chart: Chart, day: date | None = None, *, looking_back: bool = False
    ) -> Assessment:
        """Assesses on `day`, or else as of now, in the site's time zone."""
        as_of, zone = day or self.as_of(), self.settings.timezone
        return assess(model, chart, as_of, zone, looking_back=looking_back)
