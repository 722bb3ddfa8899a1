"""What people open: dashboards, notebooks and the apps that hold them."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from sqlglot import exp

from airflow_dql_lineage.dql.blocks import Blocks
from airflow_dql_lineage.dql.graph import Node, Step
from airflow_dql_lineage.dql.manifest import App, Dashboard, DqlManifest, Notebook
from airflow_dql_lineage.dql.names import Names, slug
from airflow_dql_lineage.dql.queries import Queries
from airflow_dql_lineage.dql.templates import read_template
from airflow_dql_lineage.lineage.identity import Dataset


class Products:
    def __init__(self, manifest: DqlManifest, blocks: Blocks, queries: Queries, namespace: str) -> None:
        self._manifest, self._blocks, self._queries, self._namespace = manifest, blocks, queries, namespace
        self._names = {kind: Names() for kind in ("dashboard", "notebook", "app")}
        self._unchosen = {entry.step.output.dataset for entry in blocks.entries if not entry.is_chosen}

    def steps(self) -> Iterator[Step]:
        manifest = self._manifest
        apps = {name: self._app(name, app) for name, app in sorted(manifest.apps.items())}
        for key, dashboard in sorted(manifest.dashboards.items()):
            yield (step := self._dashboard(key, dashboard))
            if dashboard.app_id in apps:
                apps[dashboard.app_id].read([step.output])
        notebooks = {path: self._notebook(path, notebook) for path, notebook in sorted(manifest.notebooks.items())}
        yield from notebooks.values()
        for name, step in apps.items():
            for path in (notebook.path for notebook in manifest.apps[name].notebooks):
                if found := notebooks.get(str(PurePosixPath(path))):
                    step.read([found.output])
                else:
                    step.problems.append(f"the notebook {path} is not in the manifest")
            yield step

    def _step(self, kind: str, wanted: str, identity: str, description: str, owners: list[str]) -> Step:
        name = self._names[kind].claim(wanted, identity)
        node = Node(Dataset(self._namespace, f"dql.{kind}.{name}"), description, owners)
        return Step(f"dql.{kind}_run.{name}", kind.upper(), node)

    def _app(self, name: str, app: App) -> Step:
        return self._step("app", name, name, app.description or app.name, app.owners)

    def _dashboard(self, key: str, dashboard: Dashboard) -> Step:
        owners = self._manifest.apps.get(dashboard.app_id, App()).owners
        description = dashboard.description or dashboard.title
        step = self._step("dashboard", f"{dashboard.app_id}.{dashboard.id}", key, description, owners)
        for name in dict.fromkeys((*dashboard.block_ids, *dashboard.block_path_refs, *dashboard.unresolved_refs)):
            if not (entry := self._blocks.by_name.get(name)):
                step.problems.append(f"the block {name} is not in the manifest")
            elif entry.is_chosen:
                step.read([entry.step.output])
        return step

    def _notebook(self, path: str, notebook: Notebook) -> Step:
        domain = self._manifest.domains.get(notebook.owner_domain)
        owners = [domain.owner] if domain and domain.owner else []
        step = self._step("notebook", slug(notebook.title or PurePosixPath(path).stem), path, notebook.title, owners)
        cells = []
        for cell in notebook.cells:
            entry = self._blocks.by_path.get(cell.binding_path or "?") or self._blocks.by_name.get(cell.block_name)
            if entry and entry.is_chosen:
                step.read([entry.step.output])
            else:
                template = entry.template if entry else read_template(cell.source)
                cells.append(self._queries.parse(template, cell.table_dependencies))
        # `show tables` and `describe orders` read no rows.
        cells = [
            one for one in cells if not (one.query and isinstance(one.query.statements[-1], exp.Show | exp.Describe))
        ]
        self._queries.prepare(cells)
        for parsed in cells:
            self._queries.read(parsed, step)
        step.inputs = {dataset: node for dataset, node in step.inputs.items() if dataset not in self._unchosen}
        return step
