"""Reads back what a real Marquez has stored. An unknown name raises `requests.HTTPError`."""

from urllib.parse import quote

import requests

PAGE_SIZE = 100
WHOLE_GRAPH = 100


class Marquez:
    def __init__(self, url):
        self.url = url.rstrip("/")

    def get(self, *path, **query):
        escaped = "/".join(quote(part, safe="") for part in path)
        response = requests.get(f"{self.url}/api/v1/{escaped}", params=query, timeout=60)
        response.raise_for_status()
        return response.json()

    def table_edges(self, namespace, name):
        """Every (input, output) pair of dataset names that a job joins, in the graph around a dataset."""
        graph = self.get("lineage", nodeId=f"dataset:{namespace}:{name}", depth=WHOLE_GRAPH)["graph"]
        names = {node["id"]: node["data"]["name"] for node in graph}
        return {
            (names[read["origin"]], names[written["destination"]])
            for node in graph
            if node["type"] == "JOB"
            for read in node["inEdges"]
            for written in node["outEdges"]
        }

    def dataset(self, namespace, name):
        return self.get("namespaces", namespace, "datasets", name)

    def fields(self, namespace, name):
        """A dataset's current columns, as {name: type}."""
        return {field["name"]: field["type"] for field in self.dataset(namespace, name)["fields"]}

    def assertions(self, namespace, name):
        """The names of the tests whose results a dataset shows."""
        facet = self.dataset(namespace, name)["facets"].get("dataQualityAssertions", {})
        return [each["assertion"] for each in facet.get("assertions", ())]

    def versions(self, namespace, name):
        """How many versions a dataset has."""
        found = self.get("namespaces", namespace, "datasets", name, "versions", limit=PAGE_SIZE)["versions"]
        return len({each["version"] for each in found})

    def upstream_columns(self, namespace, name, column, depth=WHOLE_GRAPH):
        """The (dataset name, column) pairs that feed a column. With `depth=1`, only those that do so directly."""
        graph = self.get("column-lineage", nodeId=f"datasetField:{namespace}:{name}:{column}", depth=depth)["graph"]
        return {
            (source["dataset"], source["field"])
            for node in graph
            if node["data"]
            for source in node["data"]["inputFields"]
        }

    def latest_run_state(self, namespace, job):
        """RUNNING, COMPLETED, FAILED or ABORTED; None for a job that has not run."""
        run = self.get("namespaces", namespace, "jobs", job)["latestRun"]
        return run and run["state"]

    def jobs(self, namespace):
        """The names of a namespace's jobs, sorted. A name that Marquez holds twice is listed twice."""
        names = []
        while page := self.get("namespaces", namespace, "jobs", limit=PAGE_SIZE, offset=len(names))["jobs"]:
            names += [job["name"] for job in page]
        return sorted(names)
