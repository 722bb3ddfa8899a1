"""What we ask the warehouse through `dbt compile --inline`, which runs no hook and builds nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from airflow_dql_lineage.dbt.results import Json

# A database, a schema and a table. With neither of the first two, the third is SQL that reads a file in DuckDB.
Name = Sequence[str | None]

RELATIONS_PER_QUESTION = 100
# The questions go in this variable, since a file's URL can hold a token.
VARIABLE = "DQL_LINEAGE_QUESTIONS"
MARK = "dql-lineage-answer: "

# Prints one line about the target, and then one for each question. Jinja cannot catch an error, so the first that
# fails ends it. A row is: database, schema, table, the table's comment, column, type, the column's comment.
TEMPLATE = """
{% if execute %}
  {% set asked = fromjson(env_var('VARIABLE')) %}
  {% set fields, env = {}, {} %}
  {% for name in asked['fields'] if name in target %}{% do fields.update({name: target[name]}) %}{% endfor %}
  {% for name in asked['env'] %}{% do env.update({name: env_var(name, '*****')}) %}{% endfor %}
  {% do print('MARK' ~ tojson({'target': fields, 'env': env})) %}
  {% for question in asked['questions'] %}
    {% set rows = [] %}
    {% if question['sql'] %}
      {% for row in run_query(question['sql']).rows %}{% do rows.append(row | list) %}{% endfor %}
    {% else %}
      {% set found = adapter.get_relation(question['name'][0], question['name'][1], question['name'][2]) %}
      {% for column in (adapter.get_columns_in_relation(found) if found else []) %}
        {% do rows.append([found.database, found.schema, found.identifier, none, column.name, column.dtype, none]) %}
      {% endfor %}
    {% endif %}
    {% do print('MARK' ~ tojson(rows)) %}
  {% endfor %}
{% endif %}
select 1 as one
""".replace("VARIABLE", VARIABLE).replace("MARK", MARK)

SEARCH_PATH = {"sql": "select array_to_string(current_schemas(false), ',') as path"}
# One query for many relations, with their comments. Other warehouses are asked by the adapter, a relation at a time.
CATALOG_QUERIES = {
    "duckdb": """
        select database_name, schema_name, table_name, t.comment as table_comment, column_name, data_type, c.comment
        from duckdb_columns() c join (
            select database_name, schema_name, table_name, comment from duckdb_tables()
            union all select database_name, schema_name, view_name, comment from duckdb_views()
        ) t using (database_name, schema_name, table_name)
        where lower(database_name) = lower({database}) and lower(schema_name) = lower({schema})
            and lower(table_name) in ({tables})
        order by column_index
    """,
    "postgres": """
        select current_database(), nspname, relname, obj_description(c.oid, 'pg_class'),
            attname, format_type(atttypid, atttypmod), col_description(c.oid, attnum)
        from pg_class c join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
        where lower(current_database()) = lower({database}) and lower(nspname) = lower({schema})
            and lower(relname) in ({tables}) and relkind in ('r', 'v', 'f', 'p', 'm')
            and attnum > 0 and not attisdropped
        order by attnum
    """,
}


def questions_about(adapter: str, names: Iterable[Name]) -> Iterator[tuple[Json, list[Name]]]:
    """Each question, with the names that it settles. Those that we cannot ask about are in none."""
    by_schema, files = defaultdict(list), []
    for name in names:
        if not name[1]:
            files += [name] if adapter == "duckdb" else []
        # dbt's macros paste names into string literals unescaped. With a star, a name is BigQuery's pattern for many.
        elif not any(mark in str(part) for part in name for mark in "'\\*"):
            by_schema[name[0], name[1]].append(name)
    for (database, schema), members in by_schema.items():
        if adapter not in CATALOG_QUERIES:
            yield from (({"sql": None, "name": name}, [name]) for name in members)
            continue
        for start in range(0, len(members), RELATIONS_PER_QUESTION):
            chunk = members[start : start + RELATIONS_PER_QUESTION]
            tables = ", ".join(f"lower('{name[2]}')" for name in chunk)
            sql = CATALOG_QUERIES[adapter].format(database=f"'{database}'", schema=f"'{schema}'", tables=tables)
            yield {"sql": sql}, chunk
    for name in files:
        described = f"(describe select * from {name[2]})"
        yield (
            {"sql": f"select null a, null b, null c, null d, column_name, column_type, null e from {described}"},
            [name],
        )


def tables_in(rows: list[list[str | None]], asked: list[Name]) -> list[Json]:
    """An answer's rows as entries of catalog.json."""
    tables: dict[Name, Json] = {}
    for database, schema, table, comment, column, kind, column_comment in rows:
        name = (database, schema, table) if table else tuple(asked[0])
        metadata = dict(zip(("database", "schema", "name"), name, strict=True), comment=comment)
        columns = tables.setdefault(name, {"metadata": metadata, "columns": {}})["columns"]
        columns[column] = {"name": column, "type": kind, "index": len(columns), "comment": column_comment}
    return list(tables.values())
