"""DataLex contracts, between the models that they are about and the blocks that keep them."""

from collections.abc import Iterator

from openlineage.client.facet_v2 import dataset_version_dataset

from airflow_dql_lineage.dql.datalex import Binding, Contract, Contracts
from airflow_dql_lineage.dql.graph import Node, Step
from airflow_dql_lineage.dql.tables import Tables
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.sql import Column, parse_table_name
from airflow_dql_lineage.version import PRODUCER


class ContractNodes:
    def __init__(self, contracts: Contracts | None, tables: Tables, namespace: str) -> None:
        """`contracts` is None without a DataLex manifest."""
        self._contracts, self._tables, self._namespace = contracts, tables, namespace

    def steps(self) -> Iterator[Step]:
        """All versions are one dataset, so it comes from the models of them all."""
        bindings = {
            name: [binding for contract in versions for binding in contract.bindings]
            for name, versions in (self._contracts or {}).items()
        }
        self._tables.prepare((), {(one.ref, "", "", False) for bound in bindings.values() for one in bound})
        for name, versions in (self._contracts or {}).items():
            step = Step(f"datalex.contract_run.{name}", "CONTRACT", self._node(versions[-1]))
            for binding in bindings[name]:
                step.read(nodes := self._bound(binding))
                if not nodes:
                    step.problems.append(f"its source {binding.ref} is unresolved")
            yield step

    def read(self, reference: str, step: Step) -> None:
        """Add `<id>` or `<id>@<version>` to the step's inputs. As in DQL, no version means the latest."""
        name, _, version = reference.strip().partition("@")
        versions = (self._contracts or {}).get(name, [])
        if found := [contract for contract in versions if version in ("", str(contract.version))]:
            step.read([self._node(found[-1])])
            return
        reason = "no DataLex manifest is given" if self._contracts is None else "the DataLex manifest lacks it"
        step.problems.append(f"the contract {reference} is unresolved: {reason}")
        step.read([self._named(name, version)])

    def _named(self, name: str, version: str) -> Node:
        facet = dataset_version_dataset.DatasetVersionDatasetFacet(version, producer=PRODUCER)
        return Node(Dataset(self._namespace, f"datalex.{name}"), given_facets={"version": facet} if version else {})

    def _node(self, contract: Contract) -> Node:
        node = self._named(contract.id, str(contract.version))
        node.description, node.owners = contract.description, [contract.owner] if contract.owner else []
        node.add_columns(Column(output.name, output.type) for output in contract.signature.outputs)
        return node

    def _bound(self, binding: Binding) -> list[Node]:
        """The tables that a binding names. DataLex's compiler writes dbt's unique ids, and people write names."""
        is_dbt = binding.kind.startswith("dbt_")
        if is_dbt and (nodes := self._tables.by_reference(binding.ref, source=binding.kind == "dbt_source")):
            return nodes
        written = parse_table_name(binding.ref, self._tables.dialects[0])
        nodes = self._tables.by_name(written) if written and binding.kind != "external" else []
        return nodes or (self._tables.not_imported(binding.ref) if binding.kind == "dbt_model" else [])
