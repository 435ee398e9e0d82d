"""Usage: iperf3.py PORT BLOCK_BYTES

Answers the runner's commands with iperf3, whose server sends one cached block again and again by
sendfile. That is a ceiling for bulk reads, and no contender: it fetches and checks nothing.
"""

import json
import subprocess
import sys

# Its shortest timed run is a second, so a turn is a number of bytes, at about this speed.
_BYTES_PER_NS = 6


def _turn(port: str, block: str, size: int, length_ns: int) -> str:
    command = ["iperf3", "--client", "127.0.0.1", "--port", port, "--reverse", "--zerocopy"]
    command += ["--length", block, "--bytes", str(max(length_ns * _BYTES_PER_NS, size)), "--json"]
    received = json.loads(subprocess.check_output(command))["end"]["sum_received"]
    return f"{received['bytes'] // size} {round(received['seconds'] * 1e9)} 0"


def main() -> None:
    port, block = sys.argv[1:]
    version = subprocess.check_output(["iperf3", "--version"], text=True).split()[1]
    print(f"ready iperf {version}", flush=True)
    for words in map(str.split, sys.stdin):
        result = _turn(port, block, int(words[2]), int(words[8])) if words[0] == "run" else ""
        print(f"done: {result}", flush=True)


if __name__ == "__main__":
    main()
