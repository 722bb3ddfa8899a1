"""One rule per warehouse for what its tables are called, so that dbt's datasets join those of Airflow's SQL operators.

Names come from the connection's fields alone. Nothing here makes a network call.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_dql_lineage.lineage.identity import Dataset, Renames, logical_namespace, namespace_part
from airflow_dql_lineage.lineage.processor import Processor
from airflow_dql_lineage.sql import TableName
from airflow_dql_lineage.sql.dialects import rules_for

Connection = Mapping[str, Any]


def dotted(table: TableName) -> str:
    return ".".join(filter(None, (table.database, table.schema, table.name)))


def _endpoint(connection: Connection, default_port: int) -> tuple[str, int]:
    """The connection's lower-case host and its port.

    SQL Server's drivers also take `tcp:host,port`, and users paste `https://host/` for Databricks.
    """
    text = connection.get("host") or connection.get("server") or connection["software_host"]
    host, _, port = re.sub(r"^(tcp:|\w+://)", "", str(text).strip().lower()).rstrip("/").partition(",")
    port = port if port.isdigit() else ""
    return namespace_part(host), int(port or connection.get("port") or default_port)


def _by_library(default_port: int = 0) -> Callable[[Connection], str]:
    """The library's namespace, given the lower-case host and the default port that Airflow's hooks use."""

    def namespace(connection: Connection) -> str:
        profile = dict(connection)
        if default_port:
            host, port = _endpoint(connection, default_port)
            profile.update(host=host, server=host, software_host=host, port=port)
        return Processor(connection["type"]).namespace(profile)

    return namespace


def _by_address(scheme: str, default_port: int) -> Callable[[Connection], str]:
    return lambda connection: "{}://{}:{}".format(scheme, *_endpoint(connection, default_port))


def _redshift(connection: Connection) -> str:
    host, port = _endpoint(connection, 5439)
    labels = host.split(".")
    # cluster.id.region.redshift.amazonaws.com; a serverless workgroup's host has the same shape.
    if host.endswith("amazonaws.com") and len(labels) == 6:
        host = f"{labels[0]}.{labels[2]}"
    elif connection.get("cluster_id") and connection.get("region"):
        host = f"{connection['cluster_id']}.{connection['region']}"
    return f"redshift://{host}:{port}"


def _snowflake(connection: Connection) -> str:
    return _by_library()({**connection, "account": str(connection["account"]).lower()})


def _spark(connection: Connection) -> str:
    return _by_library(10001 if connection["method"] == "thrift" else 443)(connection)


def _clickhouse(connection: Connection) -> str:
    plain, secure = (9000, 9440) if connection.get("driver") == "native" else (8123, 8443)
    return _by_library(secure if connection.get("secure") else plain)(connection)


def _dremio(connection: Connection) -> str:
    if "cloud_project_id" in connection:
        return f"dremio://{connection.get('cloud_host', 'api.dremio.cloud')}/{connection['cloud_project_id']}"
    return _by_library(9047)(connection)


def _fabric(connection: Connection) -> str:
    return _by_library(1433)(connection).removesuffix(":1433")


def _sqlite_file(path: str, table: TableName) -> Dataset:
    return Dataset(f"sqlite:///{namespace_part(path)}", table.name)


def _sqlite(connection: Connection, table: TableName) -> Dataset:
    return _sqlite_file(connection["files"][table.schema or "main"], table)


def _duckdb(connection: Connection, table: TableName) -> Dataset:
    """An attached database keeps its own file and name, whatever its alias."""
    databases = {str(database["alias"]).lower(): database for database in connection["databases"]}
    primary = connection["databases"][0]
    # A MotherDuck connection reaches all of the account's databases.
    unlisted = {"kind": "motherduck" if primary["kind"] == "motherduck" else "other", "name": table.database}
    database = databases.get(str(table.database).lower(), unlisted)
    if database["kind"] == "sqlite":
        return _sqlite_file(database["path"], table)
    place = "motherduck" if database["kind"] == "motherduck" else namespace_part(database["path"])
    return Dataset(f"duckdb://{place}", dotted(replace(table, database=database["name"])))


def _athena_name(_: Connection, table: TableName) -> str:
    is_default = str(table.database).lower() == "awsdatacatalog"
    return dotted(replace(table, database="AwsDataCatalog") if is_default else table)


def _oracle_name(connection: Connection, table: TableName) -> str:
    service = connection.get("service") or connection.get("sid") or connection.get("database")
    return dotted(replace(table, database=service and str(service).upper()))


@dataclass(frozen=True)
class Rule:
    dialect: str | None
    namespace: Callable[[Connection], str] = field(default_factory=_by_library)
    name: Callable[[Connection, TableName], str] = lambda _, table: dotted(table)
    # For warehouses where the namespace depends on the table.
    dataset: Callable[[Connection, TableName], Dataset] | None = None
    has_databases: bool = True
    # Where a bare table name is looked for, unless that is the target's schema.
    default_schema: str | None = None


RULES = {
    "athena": Rule("athena", name=_athena_name),
    "bigquery": Rule("bigquery"),
    "clickhouse": Rule("clickhouse", _clickhouse, has_databases=False),
    "databricks": Rule("databricks", _by_library(443)),
    "dremio": Rule("dremio", _dremio),
    "duckdb": Rule("duckdb", dataset=_duckdb, default_schema="main"),
    "fabric": Rule("fabric", _fabric, default_schema="dbo"),
    "mariadb": Rule("mysql", _by_address("mysql", 3306), has_databases=False),
    "mysql": Rule("mysql", _by_address("mysql", 3306), has_databases=False),
    "oracle": Rule("oracle", _by_address("oracle", 1521), _oracle_name, has_databases=False),
    "postgres": Rule("postgres", _by_library(5432), default_schema="public"),
    "redshift": Rule("redshift", _redshift, default_schema="public"),
    "snowflake": Rule("snowflake", _snowflake),
    "spark": Rule("spark", _spark, has_databases=False),
    "sqlite": Rule("sqlite", dataset=_sqlite, has_databases=False, default_schema="main"),
    "sqlserver": Rule("tsql", _by_library(1433), default_schema="dbo"),
    "trino": Rule("trino", _by_library(8080)),
}


class Warehouse:
    """Names the tables behind one connection: a dbt adapter's `type`, and the profile fields that locate it."""

    def __init__(
        self, connection: Connection, logical: tuple[str, ...], renames: Renames | None = None, namespace: str = ""
    ) -> None:
        """`logical` names the place when the connection does not. `namespace` is used in place of both."""
        self.adapter: str = connection["type"]
        self.renames = renames or Renames()
        self.connection = connection
        self._rule = RULES.get(self.adapter, Rule(None))
        self.dialect = self._rule.dialect
        self.ignores_case = rules_for(self.dialect).ignores_case
        self._logical = logical_namespace(*logical)
        self._given_namespace = namespace
        self._datasets: dict[TableName, Dataset] = {}

    def dataset(self, table: TableName) -> Dataset:
        if table not in self._datasets:
            self._datasets[table] = self.renames.apply(self._locate(table))
        return self._datasets[table]

    def complete(self, table: TableName, database: str | None) -> TableName:
        """Add the database to a name that lacks it, or drop it where the warehouse has none."""
        if self.adapter == "spark" and table.database:
            # dbt-spark has no databases, so users write a catalog into the schema.
            return TableName(None, f"{table.database}.{table.schema}", table.name)
        if not self._rule.has_databases:
            return replace(table, database=None)
        return table if table.database or not database else replace(table, database=self.fold(database))

    def candidates(self, written: TableName, database: str | None) -> list[TableName]:
        """What a name in a query can mean, in the order in which the warehouse tries."""
        database = self.connection.get("database") or database
        if written.schema is None:
            return [self.complete(TableName(*place, written.name), database) for place in self._search_path()]
        as_schema = self.complete(written, database)
        if self.adapter != "duckdb" or written.database:
            return [as_schema]
        # In DuckDB, the first of two parts may also name a database.
        first = written.schema.lower()
        schemas = [schema for place, schema in self._search_path() if str(place or database).lower() == first]
        as_database = TableName(written.schema, next(iter(schemas), "main"), written.name)
        attached = ["temp", *(str(one["alias"]).lower() for one in self.connection.get("databases", ()))]
        return [as_database, as_schema] if first in attached else [as_schema, as_database]

    def _search_path(self) -> list[tuple[str | None, str]]:
        """The database, if any, and schema of each place where a bare name is looked for.

        A profile gives them as text. A live connection gives a list, spelled as the warehouse stores them.
        """
        path = self.connection.get("search_path") or self._rule.default_schema or self.connection.get("schema", "")
        if not isinstance(path, str):
            return list(dict.fromkeys(path))
        entries = dict.fromkeys(entry.strip().replace('"', "") for entry in path.split(","))
        places = (self.fold(entry).rpartition(".") for entry in entries if entry and "$" not in entry)
        return [(database or None, schema) for database, _, schema in places]

    def fold(self, name: str) -> str:
        """A name from dbt's settings as the warehouse stores it. On Postgres dbt quotes, so nothing changes."""
        return name if self.adapter == "postgres" else rules_for(self.dialect).fold(name)

    def _locate(self, table: TableName) -> Dataset:
        rule, connection = self._rule, self.connection
        if self._given_namespace:
            return Dataset(
                self._given_namespace, table.name if self.adapter == "sqlite" else rule.name(connection, table)
            )
        try:
            if rule.dataset:
                return rule.dataset(connection, table)
            return Dataset(rule.namespace(connection), rule.name(connection, table))
        except (KeyError, IndexError, NotImplementedError):
            # An adapter without a rule, a database in memory, or a profile that names no host.
            return Dataset(self._logical, dotted(table))
