"""Reads a receiver's address, one way for the operators, the emitter and every command."""

from urllib.parse import urljoin

from airflow_dql_lineage import settings

ENDPOINT = "api/v1/lineage"


def base_address(address: str) -> str:
    """What comes before the endpoint. DQL's emitter takes the whole endpoint, and the Python client its base."""
    return address.strip().rstrip("/").removesuffix(f"/{ENDPOINT}") + "/"


def is_whole_endpoint(address: str) -> bool:
    return address.strip().rstrip("/").endswith(f"/{ENDPOINT}")


def posting_url(url: str, endpoint: str) -> str:
    """Where the events of an HTTP transport go.

    The client joins the two as a browser joins a link, which drops the last part of a path that has no closing slash.
    That is not how a whole endpoint is meant, nor OPENLINEAGE_URL, which Airflow's provider hands on as it is.
    """
    is_address = is_whole_endpoint(url) or url.strip() == settings.client_setting("URL")
    return urljoin(base_address(url) if is_address and endpoint else url, endpoint)
