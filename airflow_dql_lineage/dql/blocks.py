"""The blocks of a project: their names, and what each is made of."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from airflow_dql_lineage.dql.contracts import ContractNodes
from airflow_dql_lineage.dql.graph import Node, Step
from airflow_dql_lineage.dql.manifest import Block, DqlManifest
from airflow_dql_lineage.dql.names import Names, slug
from airflow_dql_lineage.dql.queries import UNKNOWN_COLUMNS, Parsed, Queries, Traced, untraced_columns
from airflow_dql_lineage.dql.templates import Reference, Template, read_template
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.sql import Column

EVERY_STATUS = "all"
# Parsed queries are large, so only this many are held at a time.
BLOCKS_PER_LOOKUP = 100


@dataclass(eq=False)
class Entry:
    block: Block
    step: Step
    is_chosen: bool
    upstream: list["Entry"] = field(default_factory=list)

    @cached_property
    def template(self) -> Template:
        return read_template(self.block.sql)


class Blocks:
    def __init__(self, manifest: DqlManifest, statuses: Collection[str], namespace: str) -> None:
        kept = {(block.name, block.file_path) for block in manifest.blocks.values()}
        shadowed = [block for block in manifest.block_declarations if (block.name, block.file_path) not in kept]
        names = Names()
        # Names are given out among all blocks, so that they do not depend on the statuses chosen.
        self.entries = [
            _entry(block, names, statuses, namespace)
            for block in (*sorted(manifest.blocks.values(), key=_claim), *sorted(shadowed, key=_claim))
        ]
        # DQL looks a reference up by the key, which it sets to the name.
        by_block = {id(entry.block): entry for entry in self.entries}
        self.by_name = {key: by_block[id(block)] for key, block in manifest.blocks.items()}
        self.by_path = {entry.block.file_path: entry for entry in reversed(self.entries)}

    def steps(self, queries: Queries, contracts: ContractNodes) -> Iterator[Step]:
        """Of the chosen blocks. Those that they read are traced too, for their columns."""
        ordered = self._upstream_first()
        for start in range(0, len(ordered), BLOCKS_PER_LOOKUP):
            batch = ordered[start : start + BLOCKS_PER_LOOKUP]
            parsed = [_parse(entry, queries) for entry in batch]
            queries.prepare([one for one in parsed if one])
            for entry, sql in zip(batch, parsed, strict=True):
                _describe(entry, queries.trace(sql, entry.step) if sql else _semantic(entry, queries))
                if not entry.block.sql.strip():
                    entry.step.read(other.step.output for other in entry.upstream)
                if entry.block.datalex_contract.strip():
                    contracts.read(entry.block.datalex_contract, entry.step)
                if entry.is_chosen:
                    yield entry.step

    def _upstream_first(self) -> list[Entry]:
        """Order the blocks so that each follows those that it reads.

        A loop, as a chain of blocks can be longer than the stack allows. A cycle is entered anywhere.
        """
        ordered: list[Entry] = []
        seen: set[Entry] = set()
        pending = [(entry, False) for entry in reversed(self.entries) if entry.is_chosen]
        while pending:
            entry, is_ready = pending.pop()
            if is_ready:
                ordered.append(entry)
            elif entry not in seen:
                seen.add(entry)
                names = [reference.name for reference in entry.template.tables.values()] or entry.block.ref_dependencies
                entry.upstream = [self.by_name[name] for name in names if name in self.by_name]
                pending += [(entry, True), *((other, False) for other in entry.upstream)]
        return ordered


def _claim(block: Block) -> tuple[bool, str, str]:
    """Who keeps a contested name: a new draft must not rename a certified block."""
    return block.status.lower() != "certified", block.name, block.file_path


def _entry(block: Block, names: Names, statuses: Collection[str], namespace: str) -> Entry:
    name = names.claim(slug(block.name), f"{block.name}\n{block.file_path}")
    node = Node(Dataset(namespace, f"dql.block.{name}"), block.description, [block.owner] if block.owner else [])
    step = Step(f"dql.block_run.{name}", "BLOCK", node)
    if name != slug(block.name):
        step.problems.append(f"the name of the block in {block.file_path} is another's or too long, so it has a suffix")
    return Entry(block, step, EVERY_STATUS in statuses or block.status.strip().lower() in statuses)


def _semantic_references(block: Block) -> list[Reference]:
    metrics = dict.fromkeys(filter(None, (block.metric_ref, *block.metrics_ref)))
    return [
        *(Reference("@dim", name) for name in block.dimensions_ref),
        *(Reference("@metric", one) for one in metrics),
    ]


def _parse(entry: Entry, queries: Queries) -> Parsed | None:
    if not entry.block.sql.strip() and _semantic_references(entry.block):
        return None
    return queries.parse(entry.template, entry.block.table_dependencies)


def _semantic(entry: Entry, queries: Queries) -> Traced:
    whole = Traced()
    for reference in _semantic_references(entry.block):
        part = queries.trace_semantic(reference, entry.step)
        whole.columns += part.columns
        whole.lineage.columns |= part.lineage.columns
        whole.lineage.untraced |= part.lineage.untraced
    return whole


def _describe(entry: Entry, traced: Traced) -> None:
    block, step, node = entry.block, entry.step, entry.step.output
    declared = {output.name.lower(): output.type for output in block.output_contract}
    node.has_all_columns = bool(traced.columns) and UNKNOWN_COLUMNS not in traced.lineage.untraced
    node.add_columns(Column(one.name, declared.get(one.name.lower()) or one.type) for one in traced.columns)
    if not node.has_all_columns:
        node.add_columns(Column(name, declared.get(name.lower())) for name in block.declared_outputs)
    step.lineage = traced.lineage
    step.problems += untraced_columns(traced.lineage)
