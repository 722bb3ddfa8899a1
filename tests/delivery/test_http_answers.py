import pytest
import requests

from airflow_dql_lineage.delivery.errors import Blame, DeliveryError
from airflow_dql_lineage.delivery.http import check


def answer(body):
    response = requests.Response()
    response.status_code, response._content, response.request = 400, body, requests.Request("POST")
    return response


def test_only_openmetadatas_400_for_an_event_without_edges_counts_as_delivered():
    assert check(answer(b'{"lineageEdgesCreated": 0, "unresolvedDatasets": [{"name": "shop/seeds/a.csv"}]}')) is None
    for body in (b"", b"<html>", b"[]", b'{"lineageEdgesCreated": 0, "unresolvedDatasets": []}', b'{"code": 400}'):
        with pytest.raises(DeliveryError) as refusal:
            check(answer(body))
        assert refusal.value.blame is Blame.EVENT
