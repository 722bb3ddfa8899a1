"""What the SQL of a block or cell reads. DQL's own analysis takes keywords and CTEs for tables, so it is not used."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from airflow_dql_lineage.dql.graph import Node, Step
from airflow_dql_lineage.dql.semantics import Semantics
from airflow_dql_lineage.dql.tables import Tables
from airflow_dql_lineage.dql.templates import SEMANTIC_MARK, Reference, Template, read_template
from airflow_dql_lineage.lineage.columns import ColumnLineage, InputColumn, input_columns
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.naming import dotted
from airflow_dql_lineage.sql import (
    Column,
    ColumnTrace,
    Origin,
    Query,
    SqlError,
    TableName,
    columns_in_use,
    infer_columns,
    parse_query,
    parse_table_name,
    trace_columns,
)

UNKNOWN_COLUMNS = "*"


@dataclass
class Parsed:
    template: Template
    query: Query | None = None
    error: str = ""
    # DQL's word on its tables, for SQL that we cannot read.
    claimed: Sequence[str] = ()


@dataclass
class Traced:
    columns: list[Column] = field(default_factory=list)
    lineage: ColumnLineage = field(default_factory=ColumnLineage)


class Queries:
    def __init__(self, tables: Tables, semantics: Semantics, blocks: Mapping[str, Node]) -> None:
        self._tables, self._semantics, self._blocks = tables, semantics, blocks

    def parse(self, template: Template, claimed: Sequence[str] = ()) -> Parsed:
        errors = []
        for dialect in self._tables.dialects:
            try:
                query = parse_query(template.sql, dialect)
                if template.semantics:
                    query = parse_query(self._with_semantics(query, template), dialect)
                return Parsed(template, query)
            except SqlError as error:
                errors.append(str(error))
        return Parsed(template, None, errors[0], claimed)

    def prepare(self, batch: Sequence[Parsed]) -> None:
        self._tables.prepare(
            {name for one in batch if one.query for name in one.query.tables if not _marked(name, one.template)},
            {
                (reference.name, reference.within, reference.version, reference.kind == "dbt_source")
                for one in batch
                for reference in one.template.tables.values()
            },
        )

    def read(self, parsed: Parsed, step: Step) -> dict[TableName, Node]:
        """Add the inputs to the step, and give the dataset behind each of the query's tables."""
        template, query = parsed.template, parsed.query
        referred = {reference: self._referred(reference, step) for reference in template.tables.values()}
        step.read(node for nodes in referred.values() for node in nodes)
        if not query:
            self._read_unparsed(parsed, step)
            return {}
        step.problems += [
            f"{reference.kind}({reference.name}) is not in the manifest"
            for reference in template.semantics.values()
            if not self._semantics.find(reference)
        ]
        meanings = {}
        for written in query.tables:
            reference = _marked(written, template)
            nodes = referred[reference] if reference else self._named(written, step)
            step.read(nodes)
            if len(nodes) == 1 and not nodes[0].is_behind_ephemeral:
                meanings[written] = nodes[0]
        step.read(map(self._tables.file, query.files))
        return meanings | {name: self._tables.file(path) for name, path in query.file_tables.items()}

    def trace(self, parsed: Parsed, step: Step) -> Traced:
        meanings = self.read(parsed, step)
        if not parsed.query:
            return Traced()
        try:
            return _trace(parsed.query, meanings)
        except SqlError as error:
            step.problems.append(f"its columns are not traced: {error}")
            return Traced()

    def trace_semantic(self, reference: Reference, step: Step) -> Traced:
        """A metric or dimension as one column."""
        semantic = self._semantics.find(reference)
        parts = list(self._semantics.parts(semantic)) if semantic else []
        if not semantic or not parts:
            fault = "names no table" if semantic else "is not in the manifest"
            step.problems.append(f"{reference.kind}({reference.name}) {fault}")
            return Traced([Column(semantic.name)] if semantic else [])
        texts = [f"select {expression}\nas result from {table}" for expression, table in parts]
        traces = [
            self.trace(self.parse(read_template(text), [part[1]]), step)
            for text, part in zip(texts, parts, strict=True)
        ]
        traced = Traced(
            [Column(semantic.name, traces[0].columns[0].type if len(traces) == 1 and traces[0].columns else None)]
        )
        if all(one.lineage.columns for one in traces):
            inputs = [column for one in traces for found in one.lineage.columns.values() for column in found]
            traced.lineage.columns[semantic.name] = list({(one.dataset, one.name): one for one in inputs}.values())
        else:
            reasons = (reason for one in traces for reason in one.lineage.untraced.values())
            traced.lineage.untraced[semantic.name] = next(reasons, "its SQL could not be read")
        return traced

    def _read_unparsed(self, parsed: Parsed, step: Step) -> None:
        """Of the tables that DQL claims, only those that dbt or the warehouse knows are believed."""
        for reference in parsed.template.semantics.values():
            self.trace_semantic(reference, step)
        for text in parsed.claimed:
            if written := parse_table_name(text, self._tables.dialects[0]):
                step.read(self._tables.by_name(written))
        if not parsed.template.is_one_reference:
            step.problems.append(f"its inputs may be incomplete, and its columns are not traced: {parsed.error}")

    def _named(self, written: TableName, step: Step) -> list[Node]:
        if nodes := self._tables.by_name(written):
            return nodes
        node = self._tables.unplaced(written)
        step.problems.append(f"the table {dotted(written)} is unresolved, and is in {node.dataset.namespace}")
        return [node]

    def _referred(self, reference: Reference, step: Step) -> list[Node]:
        """The block or tables that a reference means. DQL's `ref` prefers a block, and dbt's a model."""
        kind, name, tables = reference.kind, reference.name, self._tables
        block = self._blocks.get(name) if kind in ("ref", "dbt_ref", "@block") else None
        nodes = [block] if block and block is not step.output else []
        source = reference.within if kind == "dbt_source" else ""
        if kind != "@block" and not (nodes and kind == "ref"):
            nodes = tables.by_reference(name, reference.within, reference.version, source=bool(source)) or nodes
        if not nodes and kind.startswith("dbt_"):
            nodes = tables.not_imported(name, source)
        if not nodes and kind == "@table" and (written := parse_table_name(name, tables.dialects[0])):
            nodes = self._named(written, step)
        if not nodes:
            step.problems.append(f"the reference to {name} is unresolved")
        return nodes

    def _with_semantics(self, query: Query, template: Template) -> str:
        """The query with its metrics and dimensions written out.

        As in DQL, a reference stands for its expression, and in the select list for its name too.
        """
        found = {mark: self._semantics.find(reference) for mark, reference in template.semantics.items()}
        statement = query.statements[-1].copy()
        for column in list(statement.find_all(exp.Column)):
            if isinstance(column.parent, exp.Select) and column.arg_key == "expressions" and column.name in found:
                name = template.semantics[column.name].name.rpartition(".")[2]
                column.replace(exp.alias_(column.copy(), name))

        def expand(mark: re.Match[str]) -> str:
            semantic = found.get(mark[0])
            parts = [expression for expression, _ in self._semantics.parts(semantic)] if semantic else []
            return f"({' + '.join(parts)}\n)" if parts else "?"

        return re.sub(rf"{SEMANTIC_MARK}\d+_", expand, statement.sql(query.rules.grammar))


def _marked(written: TableName, template: Template) -> Reference | None:
    return template.tables.get(str(written.schema).lower())


def _trace(query: Query, meanings: Mapping[TableName, Node]) -> Traced:
    schemas = {name: tuple(node.columns.values()) for name, node in meanings.items() if node.has_all_columns}
    trace = trace_columns(query, schemas)
    names = [name for name in (*trace.columns, *trace.untraced) if name != UNKNOWN_COLUMNS]
    unlisted = {name: tuple(node.columns.values()) for name, node in meanings.items() if name not in schemas}
    if partial := columns_in_use(query, schemas, unlisted):
        trace = _completed(trace, trace_columns(query, schemas, partial=partial))
    columns = None if UNKNOWN_COLUMNS in trace.untraced else infer_columns(query, schemas, partial)

    def locate(origin: Origin) -> tuple[Dataset, str]:
        node = meanings[origin.table]
        return node.dataset, node.spelling(origin.column)

    def inputs(origins: Iterable[Origin]) -> list[InputColumn]:
        return input_columns(origins, locate)

    traced = {name: inputs(origins) for name, origins in trace.columns.items()}
    return Traced(list(columns or map(Column, names)), ColumnLineage(traced, inputs(trace.dataset), trace.untraced))


def _completed(certain: ColumnTrace, fuller: ColumnTrace) -> ColumnTrace:
    """Add the named columns that the fuller trace resolves.

    A part of a table's columns can trace a named column. It cannot tell what `*` stands for.
    """
    columns = {name: fuller.columns[name] for name in (*certain.columns, *certain.untraced) if name in fuller.columns}
    untraced = {name: reason for name, reason in certain.untraced.items() if name not in columns}
    return ColumnTrace(certain.columns | columns, fuller.dataset, untraced)


def untraced_columns(lineage: ColumnLineage) -> list[str]:
    by_reason = defaultdict(list)
    for column, reason in lineage.untraced.items():
        by_reason[reason].append(column)
    return [f"{', '.join(names)} not traced: {reason}" for reason, names in by_reason.items()]
