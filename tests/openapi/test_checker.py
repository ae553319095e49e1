"""`python -m endurance openapi` passes right requests, and notices a value that is lost."""

import json

from endurance.__main__ import main
from fastapi_mcp_server._sources import encoding
from tests.support.openapi import FORM, NUMBER, TEXT, fields, parameter, posting


def test_the_check_notices_a_lost_value(tmp_path, monkeypatch, capsys):
    source = posting(fields(Ttl=NUMBER, Data=fields(colour=TEXT)), FORM, parameters=[parameter("q", "query")])
    (file := tmp_path / "api.json").write_text(json.dumps(source))
    assert main(["openapi", str(file)]) == 0
    monkeypatch.setattr(encoding, "_is_json", lambda *arguments: False)
    assert main(["openapi", str(file)]) == 1 and "the form also has [('colour'" in capsys.readouterr().out
