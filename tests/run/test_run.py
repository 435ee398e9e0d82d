"""Unchanged programs under `farspan run`."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import farspan
import numpy
import pytest

PACKAGE = Path(farspan._native.__file__).parent
MIB = 1 << 20
# Another user namespace has no capability where the kernel asks for it.
HIDE_DEVICE = 'mount --bind /dev/null /dev/userfaultfd; exec "$@"'
UNPRIVILEGED = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE_DEVICE, "-"]


def command(cluster, budget, *program, flags=()):
    own = ["--budget", str(budget), "--pool", cluster.url, *flags]
    return [PACKAGE / "bin" / "farspan", "run", *own, "--", *program]


def python(code):
    return sys.executable, "-c", textwrap.dedent(code)


def run(cluster, code, flags=(), **options):
    line = command(cluster, "16MiB", *python(code), flags=flags)
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def measured(line, **options):
    """The digest of its output, its last line of complaints, and its peak resident bytes."""
    with tempfile.TemporaryFile() as complaints:
        line = ["/usr/bin/time", "--format", "%M", *line]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=complaints, **options) as child:
            digest = hashlib.sha256()
            while data := child.stdout.read(MIB):
                digest.update(data)
        complaints.seek(0)
        lines = ["", *complaints.read().decode().splitlines()]
    assert child.returncode == 0, lines
    return digest.hexdigest(), lines[-2], int(lines[-1]) * 1024


def check_with_a_quarter(start_cluster, *program, least, **options):
    expected, _, wanted = measured(program, **options)
    assert wanted >= least
    budget = wanted // 4
    cluster = start_cluster(1, str(wanted * 3 // 2))
    digest, said, resident = measured(
        command(cluster, budget, *program, flags=["--json"]), **options
    )
    report = json.loads(said)
    print(
        f"wanted {wanted / MIB:.0f} MiB, budget {budget / MIB:.0f}, resident {resident / MIB:.0f}"
    )
    print(said)
    assert digest == expected
    assert resident <= 1.1 * budget
    assert report["peak_resident_bytes"] == resident
    assert report["bytes_fetched"] >= wanted / 2


def test_gnu_sort_on_a_gibibyte_with_a_quarter_of_its_memory(start_cluster, tmp_path):
    random = numpy.random.default_rng(1)
    with (path := tmp_path / "lines").open("wb") as file:
        while file.tell() < 1 << 30:
            text = random.integers(97, 123, 16 * MIB, "uint8")
            text[random.integers(0, len(text), 1000)] = 10
            file.write(text)
    # It has no folder for temporary files, so it fails if it wants one.
    program = ["sort", "-S", "8G", "-T", tmp_path / "absent", path]
    check_with_a_quarter(start_cluster, *program, least=1 << 30, env=os.environ | {"LC_ALL": "C"})
    path.unlink()


def test_numpy_on_four_gibibytes_with_a_quarter_of_its_memory(start_cluster):
    program = python("""
        import numpy
        a = numpy.arange(1 << 28, dtype="float64").reshape(-1, 4096)
        b = numpy.sqrt(a)
        a *= b
        rows = numpy.random.default_rng(1).integers(0, len(a), 2000)
        print(a.sum(axis=0).tolist(), b.max(), (a[rows] - b[rows]).sum(), a[::97, ::513].sum())
    """)
    check_with_a_quarter(start_cluster, *program, least=4 << 30)


def test_every_allocator_call_keeps_its_contract(cluster):
    done = run(
        cluster,
        """
        import ctypes as c, mmap
        libc, MIB = c.CDLL(None), 1 << 20
        def call(name, *arguments):
            function = getattr(libc, name)
            function.restype = c.c_size_t
            return function(*map(c.c_size_t, arguments))
        def is_all(at, size, byte):
            pieces = (c.string_at(at + i, 1 << 16) for i in range(0, size, 1 << 16))
            return all(piece == bytes([byte]) * (1 << 16) for piece in pieces)
        data = call("malloc", 1 << 16)
        c.memset(data, 1, 1 << 16)
        for size in (2 * MIB, 40 * MIB):
            kept = call("malloc_usable_size", data) >> 16 << 16
            data, neighbour = call("realloc", data, size), call("malloc", 2 * MIB)
            assert is_all(data, kept, 1)
            c.memset(data, 1, size)
        call("madvise", data + MIB, 2 * MIB, mmap.MADV_DONTNEED)
        assert is_all(data + MIB, 2 * MIB, 0) and is_all(data + 3 * MIB, 37 * MIB, 1)
        assert is_all(call("realloc", data, 1 << 16), 1 << 16, 1)
        assert is_all(call("calloc", 40, MIB), 40 * MIB, 0)
        assert call("calloc", 1 << 40, 1 << 40) == call("malloc", 1 << 60) == 0
        place = c.c_size_t()
        call("posix_memalign", c.addressof(place), 32 * MIB, MIB)
        others = (call(name, 32 * MIB, MIB) for name in ("memalign", "aligned_alloc"))
        for aligned in (place.value, *others):
            assert aligned and aligned % (32 * MIB) == 0
        """,
        ["--json"],
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stderr)["allocations"] >= 7


def test_system_calls_work_even_after_the_program_has_closed_every_descriptor(cluster, tmp_path):
    (tmp_path / "in").write_bytes(data := os.urandom(64 * MIB))
    code = """
        import os
        data = open("in", "rb").read()
        os.closerange(3, 10_000)
        os.write(os.open("out", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), data)
    """
    done = run(cluster, code, cwd=tmp_path)
    assert done.returncode == 0 and "farspan: fetched" in done.stderr
    assert (tmp_path / "out").read_bytes() == data


def test_direct_io_goes_through_the_page_cache_however_it_is_asked_for(cluster, tmp_path):
    (source := tmp_path / "in").write_bytes(data := os.urandom(64 * MIB))
    for flags, words in [
        (0, ["iflag=direct"]),
        (os.O_DIRECT, []),
        (0, [f"if={source}", "iflag=direct"]),
    ]:
        with open(os.open(source, os.O_RDONLY | flags), "rb") as file:
            line = command(cluster, "16MiB", "dd", "bs=64M", *words)
            assert subprocess.check_output(line, stdin=file) == data, words


@pytest.mark.parametrize("habit", ["leaves", "profiles", "guards", "forgets"])
def test_a_program_with_odd_habits_gets_its_bytes_and_ends(cluster, tmp_path, habit):
    source = Path(__file__).with_name("habits.cpp")
    subprocess.run(["c++", "-pthread", source, "-o", tmp_path / "habits"], check=True)
    line = command(cluster, "8MiB", tmp_path / "habits", habit)
    done = subprocess.run(line, capture_output=True, text=True, check=False, timeout=60)
    assert (done.returncode, done.stdout) == (0, "right\n") and "farspan: fetched" in done.stderr


def test_a_forked_child_faults_on_its_parents_blocks_and_gets_its_own(cluster):
    code = """
        import os, subprocess, sys
        data = bytearray(b"x") * (32 << 20)
        def in_child(body):
            if os.fork() == 0:
                os._exit(body())
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        in_child(lambda: data[5])
        in_child(lambda: (bytearray(b"y") * (32 << 20)).count(b"y") >> 20)
        subprocess.run([sys.executable, "-c", "bytearray(32 << 20)"], check=True)
        print(data.count(b"x") >> 20)
    """
    done = run(cluster, code, ["--json"])
    assert done.stdout.split() == [str(-signal.SIGSEGV), "32", "32"]
    assert "a forked child touched its parent's far memory" in done.stderr
    assert json.loads(done.stderr.splitlines()[-1])["processes"] == 3


@pytest.mark.parametrize("redundancy", ["none", "2+1"])
def test_a_killed_node_is_survived_with_redundancy_and_is_sigbus_without(start_cluster, redundancy):
    cluster = start_cluster(4, "256MiB")
    code = """
        data = bytearray(b"abc") * (30 << 20)
        print(flush=True)
        input()
        print(data.count(b"abc") >> 20)
    """
    flags = ["--redundancy", redundancy, "--ignore-domains"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command(cluster, "16MiB", *python(code), flags=flags), **pipes) as child:
        child.stdout.readline()
        with cluster.connect() as pool:
            [region] = [each for each in pool.status().regions if each.size > MIB]
        victim = next(node for node in cluster.addresses[1:] if node in region.nodes)
        cluster.kill(cluster.addresses.index(victim))
        out, err = child.communicate(b"\n")
    if redundancy == "none":
        assert (child.returncode, out) == (-signal.SIGBUS, b"") and victim.encode() in err
    else:
        assert (child.returncode, out) == (0, b"30\n")


def test_it_passes_on_signals_and_the_status_and_says_when_nothing_was_far(cluster):
    script = "trap 'exit 7' TERM; echo; while sleep 0.05; do :; done"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(cluster, "16MiB", "sh", "-c", script), **pipes) as child:
        child.stdout.readline()
        child.terminate()
        assert "nothing was put in the pool" in child.communicate()[1]
    assert child.returncode == 7


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["--budget", "16MiB"], 2, "name a program after --"),
        (["--", "true"], 2, "--budget"),
        (["--budget", "1MiB", "--", "true"], 2, "too small"),
        (["--budget", "1000TiB", "--", "true"], 2, "that this process can have"),
        (["--budget", "16MiB", "--pool", "embedded", "--", "true"], 2, "own memory"),
        (["--budget", "16MiB", "--redundancy", "4+2", "--", "true"], 1, "nodes"),
        (["--budget", "16MiB", "--", "no-such-program"], 127, "no-such-program"),
    ],
)
def test_bad_input_is_refused_by_name(cluster, words, status, text):
    line = [PACKAGE / "bin" / "farspan", "run", "--pool", cluster.url, *words]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == status and text in done.stderr


def test_without_full_userfaultfd_it_refuses_and_names_the_fix(cluster):
    if Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() != "0\n":
        pytest.skip("this machine gives everyone full userfaultfd")
    line = [*UNPRIVILEGED, *command(cluster, "16MiB", "true")]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "vm.unprivileged_userfaultfd=1" in done.stderr

    code = """
        import errno, farspan, os
        region = farspan.connect("embedded", embedded_memory="64MiB").create("a", "16MiB")
        mapping = region.map("4MiB")
        view = memoryview(mapping)
        view[::4096] = bytes([7]) * 4096
        mapping.flush()
        assert region.read(0, "16MiB")[::4096] == bytes([7]) * 4096
        region.refresh()
        try:
            os.write(os.pipe()[1], view[:100])
        except OSError as error:
            print(mapping.serves_system_calls, errno.errorcode[error.errno])
    """
    assert subprocess.check_output([*UNPRIVILEGED, *python(code)]) == b"False EFAULT\n"


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_without_full_userfaultfd_a_mapping_still_serves_as_our_own_buffer(transport):
    code = """
        import farspan, os, sys, uuid
        from concurrent.futures import ThreadPoolExecutor
        pool = farspan.connect("embedded", embedded_memory="256MiB", transport=sys.argv[1])
        data = os.urandom(12 << 20)
        source, copy = pool.create("source", len(data)), pool.create("copy", len(data))
        source.write(0, data)
        mapped = memoryview(source.map("4MiB"))
        def blank():
            return memoryview(pool.create_scratch(len(data)).map("4MiB"))

        copy.write(0, mapped)
        copy.read_into(0, target := blank())
        assert bytes(target) == data
        store = pool.store("kv")
        store.put("key", mapped)
        assert all(store.get_batch(["key"], [target := blank()]).result().ok)
        assert bytes(target) == data

        name, buffers = uuid.uuid4().hex, [mapped, blank()]
        def run(rank):
            with farspan.join(name, rank, 2, transport=sys.argv[1]) as group:
                group.receive(buffers[1], 0) if rank else group.send(buffers[0], 1)
        list(ThreadPoolExecutor(2).map(run, range(2)))
        assert bytes(buffers[1]) == data
    """
    subprocess.run([*UNPRIVILEGED, *python(code), transport], check=True)


def test_a_program_that_jumps_about_is_warned_and_may_go_on(cluster):
    code = """
        import random, select, sys
        memory = bytearray(b"x") * (64 << 20)
        while not select.select([sys.stdin], [], [], 0)[0]:
            assert memory[random.randrange(len(memory))]
    """
    line = command(cluster, "16MiB", *python(code), flags=["--transport", "shm"])
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "60", *line], **pipes) as child:
        assert "a --budget nearer to the 64" in child.stderr.readline()
        assert "fetched" in child.communicate()[1]
    assert child.returncode == 0


def test_where_userfaultfd_is_forbidden_the_message_says_how_to_allow_it():
    code = """
        import ctypes, farspan, platform, struct
        number = {"x86_64": 323, "aarch64": 282}[platform.machine()]
        # A seccomp filter that fails this one call with ENOSYS.
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
        rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == 0
        assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(rules))) == 0
        try:
            farspan.connect("embedded", embedded_memory="8MiB").create("a", 1).map()
        except farspan.UnsupportedError as error:
            print(error)
    """
    line = [*UNPRIVILEGED, *python(code)]
    assert b"a seccomp profile that allows" in subprocess.check_output(line)
