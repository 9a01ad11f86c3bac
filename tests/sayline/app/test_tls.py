import ssl

import pytest

from sayline.app.tls import load_tls
from sayline.settings.options import Settings, UsageError
from tests.support.certificates import write_certificate
from tests.support.servers import tone_server
from tests.support.socket_calls import socket_call


@pytest.mark.parametrize("in_one_file", [False, True])
async def test_requests_and_sockets_go_over_tls(tmp_path, in_one_file):
    cert, key = write_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=cert)
    if in_one_file:
        pems = [(tmp_path / name).read_bytes() for name in ("server.crt", "server.key")]
        (tmp_path / "server.crt").write_bytes(b"".join(pems))
    async with tone_server(tls_cert=cert, tls_key=None if in_one_file else key) as http:
        response = await http.get("/", ssl=trust)
        assert (response.url.scheme, response.status) == ("https", 200)
        _, id = await socket_call(http, ssl=trust)
        assert id.startswith("call_")


def test_wrong_files_are_explained(tmp_path):
    cert, key = write_certificate(tmp_path)
    _, other_key = write_certificate(tmp_path, "other")
    for files, problem in [
        ((None, key), "needs --tls-cert"),
        ((cert, "gone.key"), "no file gone.key"),
        ((cert, other_key), "do not belong together"),
        ((key, cert), "must be PEM"),
        ((cert, None), "must be PEM"),
        (write_certificate(tmp_path, "locked", b"word"), "without a passphrase"),
    ]:
        with pytest.raises(UsageError, match=problem):
            load_tls(Settings(tls_cert=files[0], tls_key=files[1]))
