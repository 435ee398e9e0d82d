#!/usr/bin/env bash
# Usage, in the guest: swap.sh BUILD_FOLDER
#
# Follows docs/block.md, and prints what test_swap.py checks, in sections that start with "== NAME".
set -euo pipefail

[[ -d /run/job ]] || { echo "swap.sh: run it through tests/guest/run" >&2 && exit 2; }

page=$(realpath "$(dirname "$0")/../../docs/block.md")
PATH=$1/bin:$PATH
install -D -t /usr/local/lib/nbdkit/plugins "$1/lib/nbdkit-farspan-plugin.so"
rm -f "$(pkg-config --variable=plugindir nbdkit)/nbdkit-farspan-plugin.so"
cd /run
export FARSPAN_TRANSPORT=tcp FARSPAN_THREADS=1 FARSPAN_SPIN=0 FARSPAN_RDMA_DEVICES=off
# Nothing but the kill may count as a failure, however slow the emulator is.
export FARSPAN_TIMEOUT=2m FARSPAN_FAILOVER=2m FARSPAN_HEDGE=2m FARSPAN_NODE_TIMEOUT=2m

# follow HEADING: runs the page's commands under it, with a size that suits the guest.
follow() {
  local commands
  commands=$(awk -v heading="$1" '
    /^#+ / { sub(/^#+ /, ""); inside = $0 == heading }
    /^```/ { fenced = !fenced; next }
    inside && fenced' "$page")
  [[ -n $commands ]] || { echo "swap.sh: block.md has no commands under $1" >&2 && exit 1; }
  echo "$SECONDS s: $1" >&2
  eval "${commands//64GiB/32MiB}" >&2
}

# serve FLAGS...: starts a node, which can never be swapped out.
nodes=()
serve() {
  local url
  mkfifo "ready${#nodes[@]}"
  (echo 0 >/sys/fs/cgroup/nodes/cgroup.procs &&
    exec farspan serve --memory 128MiB --listen 127.0.0.1:0 --headroom 0 --scrub-rate 0 \
      --numa off --log-level warning "$@") >"ready${#nodes[@]}" &
  read -r _ url <"ready${#nodes[@]}"
  nodes+=($!)
  export FARSPAN_POOL=${FARSPAN_POOL:-$url}
}

# stop HEADING PIDFILE: follows the page, and waits until nbdkit has gone.
stop() {
  local server
  server=$(<"$2")
  follow "$1"
  while grep -qs nbdkit "/proc/$server/cmdline"; do sleep 0.1; done
}

mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/{nodes,limited}
echo 0 >/sys/fs/cgroup/nodes/memory.swap.max
echo 2M >/sys/fs/cgroup/limited/memory.high
serve
for _ in 1 2 3; do serve --join "$FARSPAN_POOL" --labels ram; done

follow Install
follow Start
echo "== fio"
fio --name=verify --filename=/dev/nbd0 --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite \
  --bsrange=4k-64k --size=2m --verify=crc32c --verify_state_save=0 --thread --output-format=json
modprobe --all crc32c_generic ext4
follow Mount
echo "== files"
head -c 1M /dev/urandom | tee /mnt/far/file | cksum
sync /mnt/far/file
dd if=/mnt/far/file iflag=direct bs=1M status=none | cksum
stop Stop disk.pid

echo "== shm"
nbdkit --unix shm.sock --pidfile shm.pid farspan size=32MiB transport=shm swap=true 2>&1
nbd-client -unix shm.sock /dev/nbd2 >&2
dd if=/dev/nbd2 of=/dev/null iflag=direct bs=1M count=1 status=none
cat "/proc/$(<shm.pid)/status"
nbd-client -disconnect /dev/nbd2 >&2
kill "$(<shm.pid)"

follow Swap
server=$(<swap.pid)
echo "== process"
python3 -I -S - "${nodes[@]:1}" <<'END'
import json, os, signal, sys

CHUNK, CHUNKS = 2**16, 96
GROUP = "/sys/fs/cgroup/limited"
noise = os.urandom(CHUNK + 8 * CHUNKS)
report = {"bytes": CHUNK * CHUNKS, "checked": 0, "wrong": 0}


def content(chunk, generation):
    start = 8 * chunk + generation
    return noise[start : start + CHUNK]


def check(chunk, generation):
    report["checked"] += CHUNK
    report["wrong"] += memory[chunk] != content(chunk, generation)


def holds_data(node):
    """Rather than parity, whose loss no read would notice."""
    files = [entry.path for entry in os.scandir(f"/proc/{node}/fd")]
    slabs = [file for file in files if "farspan-slab" in os.path.realpath(file)]
    return any(open(slab, "rb").read(4096).endswith(b"SWAPSPACE2") for slab in slabs)


def note(moment):
    device = open("/sys/block/nbd1/stat").read().split()
    report[moment] = {
        "read": 512 * int(device[2]),
        "written": 512 * int(device[6]),
        "resident": int(open(f"{GROUP}/memory.current").read()),
        "swapped": int(open(f"{GROUP}/memory.swap.current").read()),
    }


victim = int(next(filter(holds_data, sys.argv[1:])))
with open(f"{GROUP}/cgroup.procs", "w") as members:
    members.write("0")
memory = [bytearray(content(chunk, 0)) for chunk in range(CHUNKS)]
for chunk in range(CHUNKS):
    if chunk == CHUNKS // 8:  # Pages are on their way in both directions by now.
        note("kill")
        os.kill(victim, signal.SIGKILL)
    check(chunk, 0)
    memory[chunk][:] = content(chunk, 1)
note("rewritten")
for chunk in range(CHUNKS):
    check(chunk, 1)
note("end")
print(json.dumps(report))
END

echo "== nbdkit"
cat "/proc/$server/status"
echo "OomScoreAdj: $(<"/proc/$server/oom_score_adj")"
echo "== mappings"
grep -E '^([0-9a-f]+-|Size|Rss|VmFlags)' "/proc/$server/smaps"
echo "== threads"
cat "/proc/$server/task"/*/stat
echo "== degraded"
farspan status --json || true
stop "Stop swapping" swap.pid
echo "== stopped"
farspan status --json || true
echo "== kernel"
dmesg
