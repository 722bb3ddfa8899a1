"""The contracts in `datalex-manifest.json`."""

from collections import defaultdict

from msgspec import Struct, field

from airflow_dql_lineage.dql.files import ManifestError, ManifestSource, convert, read_json
from airflow_dql_lineage.dql.manifest import Field

FILE_NAME = "datalex-manifest.json"


class Binding(Struct):
    kind: str = "dbt_model"
    ref: str = ""


class Signature(Struct):
    outputs: list[Field] = field(default_factory=list)


class DbtContract(Struct):
    unique_id: str = ""
    model: str = ""


class Evidence(Struct):
    source_models: list[str] = field(default_factory=list)


class Contract(Struct):
    id: str
    version: int = 1
    owner: str = ""
    description: str = ""
    signature: Signature = field(default_factory=Signature)
    source: Binding = field(default_factory=Binding)
    dbt_contract: DbtContract = field(default_factory=DbtContract)
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def bindings(self) -> list[Binding]:
        """The models and tables that it is about."""
        models = [self.dbt_contract.unique_id or self.dbt_contract.model, *self.evidence.source_models]
        return [binding for binding in (self.source, *(Binding(ref=model) for model in models)) if binding.ref]


class Entity(Struct):
    binding: Binding = field(default_factory=Binding)
    contracts: list[Contract] = field(default_factory=list)


class Domain(Struct):
    owners: list[str] = field(default_factory=list)
    entities: list[Entity] = field(default_factory=list)


class DatalexManifest(Struct):
    domains: list[Domain]


# The versions of each contract, oldest first.
Contracts = dict[str, list[Contract]]


def read_contracts(source: ManifestSource) -> Contracts:
    """A contract that names no model or owner gets those of its entity and domain."""
    label, content = read_json(source, FILE_NAME, "datalex datalex manifest build")
    if "manifestSpecVersion" not in content or "domains" not in content:
        raise ManifestError(f"{label} is not a DataLex manifest: it lacks `manifestSpecVersion` or `domains`.")
    if (version := str(content["manifestSpecVersion"])).partition(".")[0] != "1":
        raise ManifestError(f"{label} has the unknown manifest version {version[:20]}. We read version 1.")
    contracts = defaultdict(list)
    for domain in convert(label, content, DatalexManifest).domains:
        for entity in domain.entities:
            for contract in entity.contracts:
                contract.source = contract.source if contract.bindings else entity.binding
                contract.owner = contract.owner or next(iter(domain.owners), "")
                contracts[contract.id].append(contract)
    return {name: sorted(versions, key=lambda one: one.version) for name, versions in contracts.items()}
