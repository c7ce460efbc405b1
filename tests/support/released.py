"""A store as the first release left it."""

import json

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, make_url, text

from tests.support import ROOT

ROWS = json.loads((ROOT / "tests/released/store.json").read_text())


def restore_released(database, ehr="default"):
    url = make_url(database)
    is_postgres = url.get_backend_name() == "postgresql"
    engine = create_engine(url.set(drivername="postgresql+psycopg") if is_postgres else url)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "cds.store:migrations")
        command.upgrade(config, "0004")
        tables = MetaData()
        tables.reflect(connection)
        for name, rows in ROWS.items():
            named = [row | {"ehr": ehr} if "ehr" in row else row for row in rows]
            connection.execute(tables.tables[name].insert(), named)
            if is_postgres and isinstance(rows[0].get("id"), int):
                connection.execute(text(f"SELECT setval('{name}_id_seq', {len(rows)})"))
    engine.dispose()
