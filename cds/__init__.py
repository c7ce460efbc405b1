"""riskhooks: published prognostic models as CDS Hooks services, and as a Python library.

    site = cds.load_site("cds.toml")
    for chart in cds.read_charts(site, "patient.json"):
        print(cds.to_json(cds.assess_all(site, chart)))

The names below are the public API, which docs/python.md describes. Any submodule may change.
"""

from importlib import import_module

TYPE_CHECKING = False  # Type checkers take this for `typing`'s, which is slow to import.

__all__ = [
    "Assessment",
    "Chart",
    "Site",
    "UserError",
    "assess",
    "assess_all",
    "load_site",
    "read_charts",
    "to_json",
]

if TYPE_CHECKING:
    from cds.api import (
        Assessment,
        Chart,
        Site,
        UserError,
        assess,
        assess_all,
        load_site,
        read_charts,
        to_json,
    )
else:

    def __getattr__(name: str) -> object:
        # Every command imports this package, so the API is loaded only when it is first used.
        if name not in __all__:
            raise AttributeError(f"module 'cds' has no attribute {name!r}")
        return getattr(import_module("cds.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
