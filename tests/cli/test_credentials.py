import codecs

import pytest
import trustme
from command_line import invoke
from serving import Server

from vecenv.cli.credentials import read_token


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_token_file_from_notepad_has_the_same_token(tmp_path, encoding):
    (tmp_path / "token").write_bytes("sesame\r\n".encode(encoding))
    assert read_token(str(tmp_path / "token")) == "sesame"


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("serve mock:battle --port 0 --token-file saved", "sesame\r\n".encode("utf-16")),
        ("serve mock:battle --port 0 --token-file saved", "sesame".encode("utf-16-le")),
        ("serve mock:battle --port 0 --tls-key saved --tls-cert saved", "---".encode("utf-16")),
    ],
)
def test_another_encoding_is_named(tmp_path, monkeypatch, line, data):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved").write_bytes(data)
    result = invoke(line)
    assert result.exit_code == 2 and "saved, is not UTF-8 text" in result.stderr


def test_a_server_takes_files_with_a_byte_order_mark(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    trusted, key, chain, token = (tmp_path / name for name in "abcd")
    authority.cert_pem.write_to_path(trusted)
    for path, data in (
        (key, certificate.private_key_pem.bytes()),
        (chain, certificate.cert_chain_pems[0].bytes()),
        (token, b"sesame\n"),
    ):
        path.write_bytes(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    with Server("mock:battle", "--tls-key", key, "--tls-cert", chain, "--token-file", token) as up:
        line = ["status", up.address, "--tls-ca", str(trusted)]
        assert invoke(line, env={"VECENV_TOKEN": "sesame"}).exit_code == 0
        assert invoke([*line, "--token-file", str(token)]).exit_code == 0
