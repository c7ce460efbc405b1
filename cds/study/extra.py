"""Says how to install the libraries that the service itself does without."""

from importlib.util import find_spec

from cds.core.errors import UserError

LIBRARIES = (
    "lifelines", "matplotlib", "numpy", "pandas", "scipy", "sklearn", "statsmodels", "tomli_w",
)  # fmt: skip


def require_extra() -> None:
    if not all(map(find_spec, LIBRARIES)):
        raise UserError("this command needs the extra `study`. In a clone: pip install '.[study]'")
