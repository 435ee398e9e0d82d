import os
import pickle

import farspan
import pytest
from farspan.serving._link import Link
from farspan.serving._options import Options


class Tenancy:
    """A node with a secret, and its administrator."""

    def __init__(self, start_cluster, folder):
        self._folder = folder
        secret = self.file(os.urandom(32).hex())
        self.cluster = start_cluster(1, "64MiB", "--secret-file", secret)
        self.admin = self.cluster.connect(secret_file=secret)

    def file(self, text):
        path = self._folder / os.urandom(8).hex()
        path.touch(0o600)
        path.write_text(text)
        return path

    def connect(self, token):
        return self.cluster.connect(token_file=self.file(token))

    def takes(self, token):
        try:
            self.connect(token).close()
        except farspan.DeniedError:
            return False
        return True

    def info(self, name):
        return next(each for each in self.admin.status().tenants if each.name == name)


@pytest.fixture
def tenancy(start_cluster, tmp_path):
    return Tenancy(start_cluster, tmp_path)


def test_only_the_administrator_sets_a_tenants_terms(tenancy):
    with pytest.raises(farspan.DeniedError):
        tenancy.cluster.connect()
    pool = tenancy.connect(tenancy.admin.add_tenant("vision", quota="2MiB", weight=3))
    pool.create("r", "2MiB")
    with pytest.raises(farspan.NoSpaceError, match="quota"):
        pool.create("more", "1MiB")
    with pytest.raises(farspan.DeniedError):
        pool.change_tenant("vision", quota=0)
    tenancy.admin.change_tenant("vision", quota="3MiB")
    pool.create("more", "1MiB")
    info = tenancy.info("vision")
    assert (info.quota_bytes, info.used_bytes, info.weight) == (3 << 20, 3 << 20, 3)
    assert pool.status().tenants == [info]
    with pytest.raises(farspan.InvalidArgumentError, match="weight"):
        tenancy.admin.change_tenant("vision", weight=-1)


def test_tokens_are_rotated_and_revoked(tenancy, eventually):
    first = tenancy.admin.add_tenant("vision")
    with pytest.raises(farspan.InvalidArgumentError, match="grace"):
        tenancy.admin.rotate_token("vision", float("nan"))
    second = tenancy.admin.rotate_token("vision", 3600)
    old, new = tenancy.info("vision").tokens
    assert (old.number, new.number, new.expires) == (1, 2, 0)
    assert old.expires - new.issued == pytest.approx(3600, abs=2)
    assert tenancy.takes(first)
    tenancy.admin.revoke_token("vision", 1)
    eventually(lambda: not tenancy.takes(first))
    assert tenancy.takes(second)
    tenancy.admin.revoke_token("vision")
    eventually(lambda: not tenancy.takes(second))


def test_a_shared_region_opens_by_its_owner_also_after_pickling(tenancy):
    owner = tenancy.connect(tenancy.admin.add_tenant("owner"))
    reader = tenancy.connect(tenancy.admin.add_tenant("reader"))
    key = os.urandom(32)
    owner.create("r", 10, key=key).write(0, b"shared")
    reader.create("r", 10).write(0, b"my own")
    owner.share("r", "reader")
    assert (owner.list()[0].tenant, owner.list()[0].readers) == ("owner", ("reader",))
    sent = pickle.dumps(reader.open("r", owner="owner", key=key))
    assert pickle.loads(sent).read(0, 6) == b"shared"
    owner.unshare("r", "reader")
    with pytest.raises(farspan.NotFoundError):
        pickle.loads(sent).read(0, 6)


def test_an_adapter_takes_a_token_file(tenancy, eventually):
    options = {"pool": tenancy.cluster.url, "timeout": 30}
    with pytest.raises(farspan.DeniedError):
        Link(Options.parse(options), {"engine": "test"})
    options["token_file"] = str(tenancy.file(tenancy.admin.add_tenant("serving")))
    link = Link(Options.parse(options), {"engine": "test"})
    try:
        eventually(lambda: all(link.put(["k"], [b"value"]).result()))
        assert [store.tenant for store in tenancy.admin.status().stores] == ["serving"]
    finally:
        link.close()
