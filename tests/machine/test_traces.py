"""`farspan doctor` on made-up traces. tests/trace has real runs."""

import json
import subprocess

import pytest
from command import Text
from machines import FILES, two_bridges

KIB, MIB = 1 << 10, 1 << 20
HEAD = {"name": "farspan_trace", "ph": "M", "pid": 7, "args": {"version": 1}}
END = {"name": "farspan_state", "ph": "M", "pid": 7, "args": {"dropped": 0, "has_ended": True}}
SAMPLE = (FILES / "trace.json").read_text()


def load(of, busy, *, count=1000, depth=1, size=0, least=None, **more):
    """Totals of a run of 10 s, in which these were under way for `busy` seconds."""
    summed = busy * depth
    return {
        "of": of,
        "count": count,
        "bytes": count * size,
        "busy_us": busy * 1e6,
        "summed_us": summed * 1e6,
        "byte_seconds": summed * size,
        "deep_us": busy * 1e6 if depth >= 32 or depth * size >= 256 * KIB else 0,
        "least_us": (summed / count if least is None else least) * 1e6,
        "from_us": 5e6,
        "to_us": 15e6,
        **more,
    }


def waiting(seconds):
    return [load("waits", seconds), load("waits_for_data", seconds)]


def node(name, busy, transport="tcp", **figures):
    return load("node", busy, subject=name, transport=transport, **figures)


def one_node(busy, **figures):
    kinds = ["transfers", "requests"]
    return [node("a:1", busy, **figures), *(load(of, busy, **figures) for of in kinds)]


def cache(waited, fetched, refetched, evicted):
    sizes = {"fetched_bytes": fetched, "refetched_bytes": refetched, "evicted_bytes": evicted}
    sizes |= {"budget": 8, "touched_bytes": fetched - refetched}
    return load("cache", waited, **{name: size * MIB for name, size in sizes.items()})


def trace(*totals):
    records = [
        {"name": "farspan_totals", "ph": "M", "pid": 7, "args": {"id": number, **each}}
        for number, each in enumerate(totals)
    ]
    return "[" + ",\n".join(map(json.dumps, [HEAD, *records, END])) + "]\n"


def remarks(cli, text):
    found = cli.json("doctor", Text(text), status=(0, 1))["findings"]
    return {each["code"]: each["evidence"] for each in found if each["severity"] == "info"}


FULL = {"depth": 16, "size": MIB, "least": 0.01}
STALLED = [*waiting(5), load("transfers", 5, size=MIB)]
CASES = {
    "a full link": ([*waiting(9), *one_node(10, **FULL)], "saturated-link"),
    "a full link that the work hides": ([*waiting(1), *one_node(10, **FULL)], None),
    "a link that idles during the work": ([*waiting(5), *one_node(5, **FULL)], "starved-device"),
    "a long link": ([*waiting(9), *one_node(10, depth=16, size=MIB)], "starved-device"),
    "small reads in turn": (
        [*waiting(9), *one_node(9, size=4 * KIB, least=1e-3)],
        "starved-device",
    ),
    "small reads after a burst": (
        [*waiting(9), *one_node(10, **FULL, deep_us=2e6)],
        "starved-device",
    ),
    "many small reads at once": (
        [*waiting(9), *one_node(10, depth=40, size=4 * KIB, least=1e-3)],
        "saturated-link",
    ),
    "shared memory at its limit": ([*waiting(9), load("transfers", 10, **FULL)], "saturated-link"),
    "a full slot": (
        [*waiting(9), load("transfers", 10), load("requests", 6), load("copies", 10, **FULL)],
        "saturated-link",
    ),
    "thrashing that fills the link": (
        [*waiting(9), *one_node(10, **FULL), cache(9, 1000, 900, 992)],
        "thrashing",
    ),
    "thrashing that the work hides": ([*waiting(0.5), cache(0.5, 1000, 900, 992)], None),
    "one pass through a cache": ([*STALLED, cache(5, 1000, 0, 992)], "starved-device"),
    "refetches without evictions": ([*STALLED, cache(5, 1000, 900, 0)], "starved-device"),
    "a slow node": ([*STALLED, node("a:1", 0.2), node("b:1", 5), node("c:1", 0.3)], "slow-node"),
    "a node that never answers": (
        [*STALLED, node("a:1", 0.2), node("b:1", 5, count=2, least=0)],
        "slow-node",
    ),
    "a slow node that nothing waits for": ([*waiting(1), node("a:1", 0.2), node("b:1", 9)], None),
    "a node with more to do": (
        [*STALLED, node("a:1", 0.1, count=20, size=MIB), node("b:1", 5, depth=16, size=MIB)],
        "starved-device",
    ),
    "a node with smaller requests": (
        [*STALLED, node("a:1", 4, size=MIB), node("b:1", 4, size=4 * KIB)],
        "starved-device",
    ),
    "a node on another transport": (
        [*STALLED, node("a:1", 0.2, "shm"), node("b:1", 5)],
        "starved-device",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_cause_is_told_from_its_lookalikes(cli, case):
    totals, code = CASES[case]
    assert list(cli.findings(trace(*totals))) == ([code] if code else [])


@pytest.mark.parametrize(
    ("totals", "reason"),
    [
        ([*waiting(9), *one_node(9, size=MIB)], "came one at a time"),
        ([load("waits", 5), *one_node(5, size=MIB)], "for writes"),
        ([*waiting(9), *one_node(9, least=0)], "no request was answered"),
        ([], "no transfer and no wait"),
    ],
)
def test_what_a_trace_cannot_tell_is_said(cli, totals, reason):
    assert not cli.findings(trace(*totals))
    assert reason in remarks(cli, trace(*totals))["need-more"]


SAVED = {
    "as written": lambda text: text,
    "on one line": lambda text: json.dumps(json.loads(text)),
    "indented and sorted": lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True),
    "in an object": lambda text: json.dumps({"traceEvents": json.loads(text)}),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "after a prompt": lambda text: "[me@gpu-1 ~]$ cat run.json\n" + text,
}


@pytest.mark.parametrize("way", SAVED)
def test_a_real_trace_reads_the_same_however_it_was_saved(cli, way):
    saved = SAVED[way](SAMPLE)
    assert list(cli.findings(Text(saved))) == ["starved-device"]
    assert list(remarks(cli, saved)) == ["trace-summary"]


def test_each_trace_is_judged_on_its_own_beside_other_files(cli):
    found = cli.findings(SAMPLE, two_bridges(), trace(*CASES["a slow node"][0]))
    assert set(found) == {"starved-device", "slow-node"}


@pytest.mark.parametrize("damage", ['{"name":"farspan_tot', '{"a":"' + "x" * 9000, '{"a":' * 5000])
def test_a_damaged_line_costs_only_itself(cli, damage):
    text = trace(*STALLED).replace("\n", f"\n{damage}\n", 1)
    assert list(cli.findings(text)) == ["starved-device"]
    assert "1 of its records cannot be read" in remarks(cli, text)["trace-incomplete"]


@pytest.mark.parametrize("figure", [-1, 1e300, "9", None, [1]])
def test_totals_with_a_figure_that_cannot_be_are_left_out(cli, figure):
    text = trace(*STALLED, load("waits", 0) | {"busy_us": figure})
    assert list(cli.findings(text)) == ["starved-device"]
    assert "1 of its records" in remarks(cli, text)["trace-incomplete"]


def test_a_trace_that_is_cut_off_is_read_as_far_as_it_goes(cli):
    text = SAMPLE[: SAMPLE.rindex("farspan_totals")] + "\0" * 100
    assert list(cli.findings(text)) == ["starved-device"]
    assert "it has no end" in remarks(cli, text)["trace-incomplete"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SAMPLE[:100], "cut off before its first totals"),
        (SAMPLE + SAMPLE, "several traces"),
        (SAMPLE.replace('"version":1', '"version":2'), "its version is not 1"),
        ('[{"name":"other","ph":"X","ts":1,"dur":1}]\n', "found nothing to check"),
    ],
    ids=["cut", "two", "later", "foreign"],
)
def test_what_is_no_trace_of_ours_is_refused(cli, text, complaint):
    assert complaint in cli.refusal("doctor", Text(text))


def test_names_stay_text(cli):
    text = trace(*STALLED, node("a:1", 0.2), node("\x1b[2Jb\n:1", 5))
    report = cli.text("doctor", text, status=1)
    assert "\\x1b[2Jb\\x0a:1" in report and "\x1b" not in report


def test_a_trace_beyond_the_limit_of_other_files_comes_through_a_pipe(cli):
    head, rest = SAMPLE.encode().split(b"\n", 1)
    command = [cli.build / "bin" / "farspan", "doctor", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as doctor:
        doctor.stdin.write(head + b"\n")
        for _ in range(65):
            doctor.stdin.write(b" " * MIB)
        assert b"warning: starved-device" in doctor.communicate(rest)[0]
