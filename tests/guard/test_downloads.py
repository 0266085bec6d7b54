"""Downloads stay in a hub's cache or in cudamedic's own, and never in the user's folders."""

import errno
import io
import json
import os
import pickle
import signal
import tarfile
from pathlib import Path

import pytest
from guard.servers import COMMIT

from cudamedic._core.errors import MisuseError
from cudamedic._guard.cache import Cache


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_only_whole_untouched_downloads_are_cached(guarded, server):
    names = ("kept", "renamed", "existing", "deleted", "overwritten", "edited", "still-open", "cut-short")
    server.files = {f"/{name}": name.encode() for name in names}
    guarded.make({"existing": "old"})
    outcome = guarded.python(
        """
        import time
        from urllib.request import urlretrieve
        fetch = lambda name: urlretrieve(f"{os.environ['URL']}/{name}", name)
        for name in ("kept", "renamed", "existing", "deleted", "overwritten", "edited"):
            fetch(name)
        error_of(fetch, "cut-short")
        os.rename("renamed", "other")
        os.remove("deleted")

        with open("still-open", "w") as file:
            fetch("still-open")
            time.sleep(0.02)  # a tick of the clock that stamps files
            file.write("junk")
        Path("overwritten").write_text("junk")
        status = os.stat("edited")
        with open("edited", "r+") as file:
            file.write("junk")
        os.utime("edited", ns=(status.st_atime_ns, status.st_mtime_ns))
        urlretrieve(Path("edited").absolute().as_uri(), "copied-junk")
        os.kill(os.getpid(), 9)
        """,
        variables=server.variables,
        exit_code=-signal.SIGKILL,
    )
    assert {path.read_text() for path in guarded.cached()} == {"kept", "renamed", "existing", "deleted"}
    assert (outcome.summary.downloads_cached, guarded.files()) == (4, {"existing"})
    assert (guarded.work / "existing").read_text() == "old"


def test_a_later_rehearsal_is_served_from_the_cache_while_the_file_is_the_same(guarded, server):
    server.files = {"/data": b"data"}
    job = f"from urllib.request import urlretrieve; print(open(urlretrieve('{server.url}/data', 'data')[0]).read())"
    guarded.python(job)
    [entry] = guarded.cached()
    entry.write_text("DATA")
    assert guarded.python(job).output == "DATA\n"
    server.files = {"/data": b"news"}
    assert guarded.python(job).output == "news\n"
    server.files = {}
    guarded.python(job, exit_code=1)


def test_what_was_used_longest_ago_leaves_the_cache(tmp_path):
    cache = Cache({"HOME": str(tmp_path), "CUDAMEDIC_CACHE_LIMIT": "1MiB"})

    def add(name, size_bytes=400_000):
        return cache.add(name, size_bytes, lambda path: path.write_bytes(bytes(size_bytes)))

    for age, name in enumerate("ab"):
        assert add(name)
        os.utime(cache.folder / name, (age, age))
    assert (add("a"), add("c"), add("too-large", 1 << 20)) == (True, True, False)
    assert sorted(os.listdir(cache.folder)) == ["a", "c"]


def test_the_cache_can_be_switched_off(tmp_path):
    assert not Cache({"HOME": str(tmp_path), "CUDAMEDIC_CACHE_LIMIT": "0"}).add("a", 0, Path.touch)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(MisuseError, match="CUDAMEDIC_CACHE_LIMIT must be a size"):
        Cache({"CUDAMEDIC_CACHE_LIMIT": "lots"})


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_downloads_reach_a_hub_cache_on_another_disk(guarded, server, monkeypatch, has_hard_links):
    link = os.link

    def link_within_a_folder(source, target):
        if not has_hard_links or os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        link(source, target)

    monkeypatch.setattr(os, "link", link_within_a_folder)
    server.files = {f"/org/net/resolve/{revision}/data": b"data" for revision in ("main", COMMIT)}
    job = "from huggingface_hub import hf_hub_download; hf_hub_download('org/net', 'data')"
    [kept] = guarded.python(job, variables=server.variables).summary.downloads_kept
    assert (guarded.work / kept).read_text() == "data"


def test_torch_hub_and_torchvision(guarded, server):
    # The format that torch.save had before zip files: a magic number, a version, the machine, the object, its storages.
    weights = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}, {"w": 1}, []))
    server.files = {"/net.pth": weights, "/set.tar.gz": archive({"set/train": b"images"})}
    guarded.python(
        """
        import torch
        from torchvision.datasets.utils import download_and_extract_archive, download_url
        url = os.environ["URL"]
        assert torch.hub.load_state_dict_from_url(url + "/net.pth") == {"w": 1}
        download_and_extract_archive(url + "/set.tar.gz", "./data")
        error_of(download_url, url + "/net.pth", "./data", "corrupt", md5="0" * 32)
        torch.save("junk", torch.hub.get_dir() + "/checkpoints/tuned.pth")
        torch.save("junk", "data/set/features.pt")
        """,
        variables=server.variables,
    )
    assert guarded.files() == set()
    assert {path.read_bytes() for path in guarded.cached()} == set(server.files.values())


def test_hugging_face_files_are_fetched_once(guarded, server):
    names = ("config.json", "weights.bin", "spoilt.bin")
    for revision in ("main", COMMIT):
        server.files |= {f"/org/net/resolve/{revision}/{name}": name.encode() for name in names}
    guarded.make({"local/weights.bin": "an older revision"})
    job = """
        from huggingface_hub import hf_hub_download
        for name in ("config.json", "weights.bin"):
            assert Path(hf_hub_download("org/net", name)).read_text() == name
            assert Path(hf_hub_download("org/net", name, local_dir="local")).read_text() == name
        spoilt = Path(hf_hub_download("org/net", "spoilt.bin"))
        assert spoilt.read_text() == "spoilt.bin"
        spoilt.write_text("junk")
        spoilt.with_name("tuned.bin").write_text("junk")
        hf_hub_download("org/net", "spoilt.bin", local_dir="copied")
        """
    summary = guarded.python(job, variables=server.variables).summary
    snapshot = guarded.work / ".cache/huggingface/hub/models--org--net/snapshots" / COMMIT
    kept = {guarded.work / name for name in summary.downloads_kept}
    assert kept == {snapshot / "config.json", snapshot / "weights.bin"}
    assert sorted(os.listdir(snapshot)) == ["config.json", "weights.bin"]
    assert not any((guarded.work / name).read_bytes() == b"junk" for name in guarded.files())
    assert {name for name in guarded.files() if not name.startswith(".cache/")} == {"local/weights.bin"}

    server.fetched.clear()
    guarded.python(job, variables=server.variables)
    assert [path.rpartition("/")[2] for path in server.fetched if "/resolve/" in path] == ["spoilt.bin"]


def test_a_hugging_face_snapshot_can_be_used_offline(guarded, server):
    listing = json.dumps([{"type": "file", "path": "config.json", "size": 2, "oid": "a" * 40}]).encode()
    info = json.dumps({"id": "org/net", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}).encode()
    server.files = {
        "/api/models/org/net/revision/main": info,
        f"/api/models/org/net/tree/{COMMIT}": listing,
        f"/org/net/resolve/{COMMIT}/config.json": b"{}",
    }
    job = """
        from huggingface_hub import snapshot_download
        print(Path(snapshot_download("org/net"), "config.json").read_text())
        """
    guarded.python(job, variables=server.variables)
    assert guarded.python(job, variables=server.variables | {"HF_HUB_OFFLINE": "1"}, files=False).output == "{}\n"


def test_a_hub_cache_among_the_users_folders_is_not_begun(guarded, server):
    """The job may take that folder for proof that its data is ready."""
    server.files = {f"/org/net/resolve/{revision}/data": b"data" for revision in ("main", COMMIT)}
    job = "from huggingface_hub import hf_hub_download; hf_hub_download('org/net', 'data', cache_dir='data')"
    for _ in range(2):
        guarded.python(job, variables=server.variables)
    assert (guarded.files(), len([path for path in server.fetched if "/resolve/" in path])) == (set(), 1)
