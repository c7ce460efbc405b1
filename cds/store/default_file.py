"""Where the store is when the settings name none. Asking this does not import SQLAlchemy."""

from pathlib import Path

from platformdirs import user_data_path

from cds.settings import Settings


def default_store_file() -> Path:
    return user_data_path("riskhooks") / "riskhooks.db"


def may_have_store(settings: Settings) -> bool:
    """False only if it is certain that there is no store. Any fault shows when it is opened."""
    try:
        return bool(settings.database or default_store_file().stat())
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
