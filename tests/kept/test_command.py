"""A SOURCE that is a URL, against a small server that answers as Airflow or a proxy may."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from airflow_dql_lineage.cli.main import main
from tests.kept.made import Table, day, model

TOKEN = "a.secret.token"
PATH = "/dql-lineage/events"


def lineage(*notices, names="a", closing_format=1):
    table = Table()
    table.run(day(0), *(model(name, day(0)) for name in names))
    lines = [*table.read()[0], {"format": closing_format, "notices": notices}]
    return 200, {"Content-Type": "application/x-ndjson"}, "".join(json.dumps(line) + "\n" for line in lines)


@contextmanager
def serving(answers):
    """Yields the URL, and the path and credential of each request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            status, headers, body = answers.get(self.path, (404, {}, ""))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def command(*arguments, token=TOKEN):
    result = CliRunner().invoke(main, list(map(str, arguments)), env={"AIRFLOW_CLI_TOKEN": token, "no_proxy": "*"})
    assert TOKEN not in result.output
    return result


def impact(url, **options):
    return command("impact", url, "--of", "raw.orders", **options)


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ("", PATH),
        ("/", PATH),
        ("/team/airflow/", f"/team/airflow{PATH}"),
        ("/dql-lineage/", PATH),
        ("/plugin/lineage/dql-lineage/#table=a", PATH),
        ("/dags", PATH),
        ("/airflow/dags/nightly/runs/one?tab=2", f"/airflow{PATH}?dag_id=nightly"),
    ],
)
def test_the_url_may_be_that_of_a_page_of_the_ui(given, asked, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (tmp_path / "netrc").write_text("default login someone password other")
    with serving({asked: lineage("A record is skipped.")}) as (url, requests):
        result = impact(url + given, token=f"{TOKEN}\r\n")
    assert (result.exit_code, requests) == (0, [(asked, f"Bearer {TOKEN}")]), result.output
    assert "main.a" in result.stdout and "A record is skipped." in result.stderr


def test_diff_and_report_take_it_too(tmp_path):
    (out := tmp_path / "page.html").touch()
    with serving({f"/old{PATH}": lineage(), f"/new{PATH}": lineage(names="ab")}) as (url, _):
        assert "main.b" in command("diff", f"{url}/old", f"{url}/new").stdout
        assert command("report", f"{url}/new", "--out", out).exit_code == 0
    assert "main.b" in out.read_text()


def test_the_token_follows_a_redirect_only_on_its_own_server():
    with serving({PATH: lineage()}) as (elsewhere, strangers_requests):
        answers = {
            f"/{name}{PATH}": (302, {"Location": to}, "") for name, to in (("near", PATH), ("far", elsewhere + PATH))
        }
        with serving({PATH: lineage(), **answers}) as (url, _):
            answers_by_name = {f"/named{PATH}": (307, {"Location": url.replace("127.0.0.1", "localhost") + PATH}, "")}
            near, far = impact(f"{url}/near"), impact(f"{url}/far")
        with serving(answers_by_name) as (url, _):
            named = impact(f"{url}/named")
    assert (near.exit_code, far.exit_code, named.exit_code, strangers_requests) == (0, 2, 2, [])
    assert f"redirects to {elsewhere}" in far.stderr and "the token is not sent there" in named.stderr


def test_the_token_follows_no_redirect_that_only_seems_to_name_its_own_server():
    answers = {}
    with serving({}) as (elsewhere, strangers_requests), serving(answers) as (url, _):
        answers[PATH] = 302, {"Location": f"{elsewhere}\\@{url.removeprefix('http://')}{PATH}"}, ""
        result = impact(url)
    assert (result.exit_code, strangers_requests) == (2, [])


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((401, {}, '{"detail": "Token Expired"}'), "refuses with 401: Token Expired. Set AIRFLOW_CLI_TOKEN"),
        ((403, {}, '{"detail": "You may not read it."}'), "refuses with 403: You may not read it.\n"),
        ((502, {}, "<html>"), "refuses with 502: Bad Gateway"),
        ((200, {"Content-Type": "text/html"}, "<html>"), "does not serve lineage"),
        ((404, {}, ""), "does not serve lineage"),
        ((302, {"Location": PATH}, ""), "redirects more than"),
        (lineage(names=""), "has kept no lineage"),
        (lineage(closing_format=2), "newer format"),
        ((*lineage()[:2], lineage(names="ab")[2][:-5]), "cut short"),
    ],
)
def test_a_refusal_exits_with_2_and_says_why(answer, reason):
    with serving({PATH: answer}) as (url, _):
        result = impact(url)
    assert (result.exit_code, result.stdout) == (2, "")
    assert reason in result.stderr


def test_what_cannot_work_is_refused_before_any_request():
    with serving({}) as (url, requests):
        assert "needs a token" in impact(url, token="").stderr
        assert "characters that no token has" in impact(url, token=f"{TOKEN}\n{TOKEN}").stderr
        assert "Leave the user and password out" in impact(url.replace("//", f"//me:{TOKEN}@")).stderr
    assert not requests
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = impact(f"http://127.0.0.1:{unheard.getsockname()[1]}")
    assert result.exit_code == 2 and "cannot be read: Connection refused." in result.stderr


def test_diff_does_not_pass_on_lineage_that_airflow_has_left_out():
    with serving({PATH: lineage(), f"/cut{PATH}": lineage("Some lineage of dag is skipped.")}) as (url, _):
        assert [command("diff", old, url).exit_code for old in (url, f"{url}/cut")] == [0, 2]
