import os
import pickle

import farspan
import pytest
from farspan.serving._link import Link
from farspan.serving._options import Options

KEY, OTHER = bytes(range(32)), bytes(range(1, 33))


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "key"
    path.write_text(KEY.hex() + "\n")
    return path


def test_a_region_opens_only_with_its_key(any_pool, key_file):
    data = os.urandom(100_000)
    with any_pool.create("r", "1MiB", key=KEY) as region:
        region.write(5, data)
    any_pool.create("plain", 1)
    for key in (KEY, bytearray(KEY), key_file, str(key_file)):
        assert any_pool.open("r", key=key).read(0, 100_010) == bytes(5) + data + bytes(5)
    with pytest.raises(farspan.DeniedError, match="no key was given"):
        any_pool.open("r")
    with pytest.raises(farspan.DeniedError, match="another key"):
        any_pool.open("r", key=OTHER)
    with pytest.raises(farspan.DeniedError, match="not encrypted"):
        any_pool.open("plain", key=KEY)
    assert [(each.name, each.encrypted) for each in any_pool.list()] == [
        ("plain", False),
        ("r", True),
    ]


def test_a_store_opens_only_with_its_key(any_pool, key_file):
    value = os.urandom(100_000)
    any_pool.store("kv", key=KEY).put("k", value)
    assert any_pool.store("kv", key=key_file).get("k") == value
    with pytest.raises(farspan.DeniedError, match="another key"):
        any_pool.store("kv", key=OTHER)
    assert any_pool.status().stores[0].encrypted


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (b"short", "32 bytes, not 5"),
        (b"", "32 bytes, not 0"),
        (1234567, "not this int"),
        (KEY.hex(), "a file's name, and not a key"),
        ("/no/such/file", "No such file"),
        ("", "No such file"),
    ],
)
def test_a_bad_key_is_refused_and_not_shown(key, message):
    with farspan.connect("embedded", embedded_memory="8MiB") as pool:
        with pytest.raises(farspan.InvalidArgumentError, match=message) as refusal:
            pool.create_scratch(1, key=key)
        assert all(text not in str(refusal.value) for text in (KEY.hex(), "short", "1234567"))
        assert pool.status().regions == []


def test_a_pickle_has_the_key_as_it_was_given(pool, key_file, monkeypatch):
    monkeypatch.chdir(key_file.parent)
    region = pool.create_scratch(10, key="key")
    region.write(0, b"abc")
    region.publish("r")
    store = pool.store("kv", key="key")
    store.put("k", b"value")
    monkeypatch.chdir("/")
    by_path = pickle.dumps((region, store))
    by_bytes = pickle.dumps((pool.open("r", key=KEY), pool.store("kv", key=KEY)))
    assert KEY in by_bytes
    assert KEY not in by_path
    for sent in (by_path, by_bytes):
        region, store = pickle.loads(sent)
        assert (region.read(0, 3), store.get("k")) == (b"abc", b"value")


def test_an_adapter_takes_a_key_file(cluster, pool, key_file, eventually):
    options = {"pool": cluster.url, "timeout": 30, "store": "kv"}
    link = Link(Options.parse({**options, "key_file": str(key_file)}), {"engine": "test"})
    try:
        eventually(lambda: all(link.put(["k"], [b"value"]).result()))
    finally:
        link.close()
    fingerprint = pool.status().stores[0].fingerprint
    assert pool.store("kv", fingerprint=fingerprint, key=KEY).get("k") == b"value"
    with pytest.raises(farspan.DeniedError, match="no key was given"):
        Link(Options.parse(options), {"engine": "test"})
