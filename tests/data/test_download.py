import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from nbsrc import BadInput
from nbsrc.data import omniglot, store
from nbsrc.data.pixels import Format


def archive(name, compression):
    """Two drawings of one character, whose left half is ink."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as file:
        file.writestr(f"{name}/", "")
        for drawing in ("01", "02"):
            with file.open(f"{name}/Runes/character01/{drawing}.png", "w") as png:
                Image.fromarray(np.indices((105, 105))[1] > 52).save(png, "png")
    return content.getvalue()


OFFICIAL = {name: archive(name, zipfile.ZIP_DEFLATED) for name in omniglot.ARCHIVES}
REBUILT = {name: archive(name, zipfile.ZIP_STORED) for name in omniglot.ARCHIVES}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for Omniglot's home, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            content = OFFICIAL[self.path[1:-4]]
            status, length, body = site.answer(content)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    site = HTTPServer(("127.0.0.1", 0), Handler)
    site.requests, site.answer = [], lambda content: (200, len(content), content)
    sums = {n: [hashlib.md5(f[n]).hexdigest() for f in (OFFICIAL, REBUILT)] for n in OFFICIAL}
    monkeypatch.setattr(omniglot, "ARCHIVES", sums)
    monkeypatch.setattr(omniglot, "URL", f"http://127.0.0.1:{site.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    yield site
    site.shutdown()
    site.server_close()


def test_the_archives_are_fetched_once_and_decoded_once(server, monkeypatch):
    assert not omniglot.is_present()
    images, characters = omniglot.load()
    assert list(characters.values()) == [range(2), range(2, 4)]
    assert (images.pixels == np.repeat([0, 255], 14)).all()
    omniglot._read.cache_clear()
    monkeypatch.delattr(Format, "read")
    assert omniglot.load()[0].checksum == images.checksum
    assert omniglot.is_present()
    assert server.requests == ["/images_background.zip", "/images_evaluation.zip"]


def test_rebuilt_archives_give_the_same_data_and_their_folder_is_left_alone(data, server):
    official = omniglot.load()[0].checksum
    for name, content in REBUILT.items():
        (data / "omniglot" / f"{name}.zip").write_bytes(content)
    assert omniglot.load()[0].checksum == official
    assert len(server.requests) == 2
    assert sorted(path.stem for path in (data / "omniglot").iterdir()) == sorted(REBUILT)


@pytest.mark.parametrize(
    "answer",
    [
        lambda content: (200, 20, b"<html>Warning</html>"),
        lambda content: (200, len(content) - 9, content[:-9]),
        lambda content: (200, len(content), content[:-9]),
        lambda content: (404, 0, b""),
    ],
    ids=["warning page", "short file", "cut connection", "not found"],
)
def test_a_bad_download_is_not_kept_and_the_error_says_where_to_put_a_copy(data, server, answer):
    server.answer = answer
    with pytest.raises(BadInput) as error:
        omniglot.load()
    assert f"Put a copy at {data / 'omniglot' / 'images_background.zip'}" in str(error.value)
    assert not list((data / "omniglot").iterdir())


def test_a_users_wrong_copy_is_named_and_not_overwritten(data, server):
    (data / "omniglot").mkdir(parents=True)
    (path := data / "omniglot" / "images_background.zip").write_bytes(b"mine")
    with pytest.raises(BadInput, match=r"images_background\.zip fails its checksum"):
        omniglot.load()
    assert path.read_bytes() == b"mine"
    assert not server.requests


def test_a_cut_off_cache_is_made_again():
    expected = np.array(omniglot.load()[0].pixels)
    omniglot._read.cache_clear()
    (path,) = store.cache_folder().rglob("*.npy")
    path.write_bytes(path.read_bytes()[:500])
    np.testing.assert_array_equal(omniglot.load()[0].pixels, expected)
