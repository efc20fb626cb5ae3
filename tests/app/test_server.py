"""Access to a server that the test starts, and its answers to bad input."""

import json
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from phytomer.report.page import get_asset_stem
from tests.app.helpers import AppServer
from tests.helpers import run_cli


@pytest.fixture(scope="module")
def directory(trial, tmp_path_factory):
    return shutil.copytree(trial / "out", tmp_path_factory.mktemp("server") / "out")


@pytest.fixture(scope="module")
def server(directory):
    with AppServer(directory) as server:
        yield server


def get_status(server, path, body=None, **headers):
    """Request `path` as it is written, after the token unless it starts with a slash."""
    address = urlsplit(server.address)
    connection = HTTPConnection(address.hostname, address.port)
    path = path if path.startswith("/") else address.path + path
    connection.request("GET" if body is None else "POST", path, body, headers)
    status = connection.getresponse().status
    connection.close()
    return status


def test_only_this_address_and_token_get_in(server):
    address = urlsplit(server.address)
    assert address.hostname == "127.0.0.1"
    assert get_status(server, "api/state", "{}", Origin=f"http://{address.netloc}") == 200
    for path in ("/", "/experiment.json", f"{address.path[:-2]}/", "/%C3%A9/"):
        assert get_status(server, path) == 403
    assert get_status(server, "", Host=f"other.invalid:{address.port}") == 403
    for origin in ("http://other.invalid", "null", f"http://127.0.0.1:{address.port + 1}"):
        assert get_status(server, "api/state", "{}", Origin=origin) == 403


def test_no_file_outside_the_output_directory_is_served(server, directory):
    (private_path := directory.parent / "private.csv").write_text("private")
    thumbnail = f"{get_asset_stem('A_D0')}.png"
    assert get_status(server, thumbnail) == get_status(server, "tables/plants.csv") == 200
    for path in ("tables/../../private.csv", "tables/..%2F..%2Fprivate.csv", "static/../routes.py"):
        assert get_status(server, path) == 404
    for name in (thumbnail, "clouds/A_D0.ply"):
        (directory / name).unlink()
        (directory / name).symlink_to(private_path)
    assert get_status(server, thumbnail) == 404
    assert "is not a file in" in server.call("plant", plant="A_D0")["error"]


def test_bad_requests_get_a_reason(server, trial, directory):
    version = server.call("plant", plant="A_D3")["version"]
    edit = {"plant": "A_D3", "version": version, "kind": "add"}
    run = {"inputs": [str(trial / "scans")], "output": str(directory)}
    for action, body, message in (
        ("edit", edit | {"points": [10**9]}, "is not among the"),
        ("edit", edit, "needs one point"),
        ("edit", edit | {"plant": "../A_D3"}, "has no result"),
        ("open", {"path": str(trial)}, "holds no results"),
        ("run", run, "holds results of measure"),
        ("run", run | {"settings": {"units": "yards"}}, "choose from"),
        ("inputs", {"inputs": [str(trial / "missing")]}, "no such file"),
    ):
        assert message in server.call(action, **body)["error"]
    assert get_status(server, "api/edit", json.dumps(edit | {"points": [-1]})) == 400


def test_a_port_in_use_is_a_one_line_error(server):
    result = run_cli("app", "--no-browser", "--port", urlsplit(server.address).port)
    assert result.exit_code == 2 and "is in use" in result.stderr
