#!/usr/bin/env bash
# Usage, under with-rdma: rdma.sh BUILD_FOLDER
#
# Uses the command as an operator would, and prints what test_rdma.py checks, in sections that start
# with "== NAME".
set -euo pipefail

PATH=$1/bin:$PATH
doubles=("LD_LIBRARY_PATH=$1/cuda_double" "LD_PRELOAD=$1/nic_double/libfarspan_nic_double.so")
cd /run

# refused NAME COMMAND...: shows its status and all that it says.
refused() {
  local status=0
  echo "== $1"
  "${@:2}" 2>&1 || status=$?
  echo "status $status"
}

# As an ordinary user's process is, by default.
confined() { prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock "$@"; }

# serve NAME FLAGS...: starts a node, and sets `url`.
serve() {
  mkfifo "$1"
  farspan serve --memory 64MiB --listen 127.0.0.1:0 --drain-timeout 0 "${@:2}" >"$1" &
  read -r _ url <"$1"
}

echo "== demo"
farspan demo --transport rdma --device host --size 16MiB --budget 4MiB --queries 1 --passes 1 --json

serve first --rdma-devices "$NODE_RDMA_DEVICES"
export FARSPAN_POOL=$url FARSPAN_TRANSPORT=rdma FARSPAN_TIMEOUT=1m
serve second --rdma-devices node1 --join "$url"
paths=(farspan bench paths --seconds 0.2 --working-set 4MiB)
echo "== paths"
env "${doubles[@]}" "${paths[@]}" --device host --device cuda:0 --node "${FARSPAN_POOL#*//}" --json
echo "== table"
"${paths[@]}" --rdma-devices client1

echo "== python"
env "${doubles[@]}" "$1/../.venv/bin/python" - <<'END'
import dataclasses, json, farspan

pool, buffer = farspan.connect(), bytearray(range(256)) * 4096
region = pool.create_scratch(len(buffer))
with pool.register_buffer(buffer) as registration:
    region.write(0, buffer)
    for _ in region.stream(device="cuda:0", budget="1MiB"):
        pass
    facts = [dataclasses.asdict(each) for each in (pool.paths()[0].rails[0], *pool.routes())]
    print(json.dumps([registration.method, *facts]))
END

refused "client's memlock" confined farspan ls
refused "node's memlock" confined farspan serve --memory 64MiB --rdma-devices node0
refused "user namespace" prlimit --memlock=8388608 unshare --map-root-user \
  farspan serve --memory 64MiB --rdma-devices node0
echo "== crowded"
prlimit --memlock=16777216 setpriv --bounding-set -ipc_lock "$1/../.venv/bin/python" - <<'END'
import farspan

pool = farspan.connect(threads=1, rdma_devices="client1")
registration = pool.register_buffer(bytearray(13 << 20))
region = pool.create_scratch("6MiB")
print(registration.method, registration.reason, region.read(0, region.size) == bytes(region.size))
END
kill %1 %2
wait
for device in client0 client1 node0 node1; do rdma link delete $device; done
refused "no device" env -u FARSPAN_RDMA_DEVICES farspan ls
