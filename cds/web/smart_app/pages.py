"""What every page needs: the models on show, our own address, and rendering."""

from datetime import datetime
from urllib.parse import urlsplit

from flask import Response, render_template
from werkzeug.exceptions import NotFound

from cds.advice import wording
from cds.advice.model_page import DISCLAIMER
from cds.chart.times import readable
from cds.models.model import Model
from cds.runtime import Runtime


class Pages:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        settings = runtime.settings
        self.models = {n: m for n, m in runtime.site.models.items() if n not in settings.silent}
        self.root = f"{urlsplit(settings.public_url or '').path}/app"
        """As the browser sees it, behind any proxy."""

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise NotFound("There is no such model.")
        return self.models[name]

    def render(self, template: str, status: int = 200, **context: object) -> Response:
        page = render_template(
            f"app/{template}.html",
            root=self.root,
            disclaimer=DISCLAIMER,
            wording=wording,
            readable=readable,
            moment=self._moment,
            **context,
        )
        return Response(page, status)

    def _moment(self, seconds: float) -> str:
        zone = self.runtime.settings.timezone
        time = datetime.fromtimestamp(seconds, zone).astimezone(zone)
        return f"{readable(time.date().isoformat())}, {time:%H:%M %Z}"
