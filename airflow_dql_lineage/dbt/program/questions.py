"""What we ask the warehouse through `dbt compile --inline`, which runs no hook and builds nothing."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.warehouses.kind import Kind
from airflow_dql_lineage.warehouses.lookup import by_database
from airflow_dql_lineage.warehouses.names import LetterCase, Name

# The questions go in this variable, since a file's URL can hold a token.
VARIABLE = "DQL_LINEAGE_QUESTIONS"
MARK = "dql-lineage-answer: "

# Prints one line about the target, and then one for each question. Jinja cannot catch an error, so the first that
# fails ends it. The rows are those that `warehouses.lookup.tables_in` reads. No schema is listed: that takes grants of
# its own, and adapters give no columns for a relation that is missing.
TEMPLATE = """
{% if execute %}
  {% set asked = fromjson(env_var('VARIABLE')) %}
  {% set fields, env, found = {}, {}, {} %}
  {% for name in asked['fields'] if name in target %}{% do fields.update({name: target[name]}) %}{% endfor %}
  {% for name in asked['env'] %}{% do env.update({name: env_var(name, '*****')}) %}{% endfor %}
  {% do print('MARK' ~ tojson({'target': fields, 'env': env})) %}
  {% for question in asked['questions'] %}
    {% set rows = [] %}
    {% if question['name'] %}
      {% set database, schema, table = question['name'] %}
      {% set relation = api.Relation.create(
          database=database if schema else target['database'], schema=schema or target['schema'], identifier=table) %}
      {% set relation = relation.quote(database=true, schema=true, identifier=true) if question['quoted'] and schema
          else relation %}
      {% for column in adapter.get_columns_in_relation(relation) if column.name %}
        {% do rows.append([
            database, schema, table, none, column.name, column[question['type']], none,
            (column.char_size or 0) | int, (column.numeric_precision or 0) | int, (column.numeric_scale or 0) | int
        ]) %}
      {% endfor %}
    {% elif not question['for'] or question['for'] | reject('in', found) | list %}
      {% for row in run_query(question['sql']).rows %}
        {% set cells = [] %}
        {% for cell in row %}{% do cells.append(cell | int if cell is number else cell) %}{% endfor %}
        {% do rows.append(cells) %}
        {% do found.update({cells[:3] | join('.') | lower: true}) %}
      {% endfor %}
    {% endif %}
    {% do print('MARK' ~ tojson(rows)) %}
  {% endfor %}
{% endif %}
select 1 as one
""".replace("VARIABLE", VARIABLE).replace("MARK", MARK)


class Question(NamedTuple):
    """What the template reads, and the relations that it is about."""

    text: Json
    names: list[Name]


def query(sql: str) -> Question:
    return Question({"name": None, "sql": sql, "for": []}, [])


def connection_check(kind: Kind) -> Question:
    """A question that fails only if all would. Without a query for that, it is about a table that is missing."""
    if sql := kind.lookup.check_query:
        return query(sql)
    return Question(_about_one(kind, Name(None, None, "dql_lineage_no_such_table")), [])


def questions_about(kind: Kind, names: Iterable[Name]) -> Iterator[Question]:
    """The names that we cannot ask about are in no question."""
    wanted = list(filter(kind.lookup.can_name, names))
    files = ([name] for name in wanted if not name.schema)
    for group in (*by_database(name for name in wanted if name.schema), *files):
        if queries := kind.lookup.queries(group):
            for place, sql in enumerate(queries):
                unless_found = [name.dotted().lower() for name in group if place]
                yield Question({"name": None, "sql": sql, "for": unless_found}, list(group))
            continue
        # dbt's macros paste names into SQL unescaped.
        plain = (name for name in group if not any(mark in name.dotted() for mark in "'\"`\\"))
        yield from (Question(_about_one(kind, name), [name]) for name in plain)


def _about_one(kind: Kind, name: Name) -> Json:
    """Without a schema, the name is looked for in the target's."""
    return {"name": name, "type": kind.lookup.type_attribute, "quoted": kind.letter_case is LetterCase.UPPER}
