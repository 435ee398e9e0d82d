#!/usr/bin/env bash
# Usage, in the guest: numa.sh BUILD_FOLDER
#
# Prints what test_numa.py checks, in sections that start with "== NAME".
set -euo pipefail

PATH=$1/bin:$PATH
double=$1/cuda_double
cd /run

# show NAME PID: where its threads may run, and where its memory is.
show() {
  echo "== $1 threads"
  for task in "/proc/$2/task"/*; do
    echo "$(<"$task/comm") $(awk '/Cpus_allowed_list/ { print $2 }' "$task/status")"
  done
  echo "== $1 memory"
  cat "/proc/$2/numa_maps"
}

# serve NAME FLAGS...: shows a node that holds a region.
serve() {
  local node url
  mkfifo "$1"
  farspan serve --memory 64MiB --threads 1 --headroom 0 "${@:2}" >"$1" &
  node=$!
  read -r _ url <"$1"
  head -c 8M /dev/zero | farspan put data - --pool "$url" --timeout 2m >&2
  show "$1" $node
  kill -KILL $node
}

# transfer NAME FLAGS...: shows a client once it has staging for a device of the CUDA double.
transfer() {
  local client
  LD_LIBRARY_PATH=$double farspan bench io --pool embedded --embedded-memory 64MiB --threads 1 \
    --op read --size 64KiB --depth 1 --working-set 1MiB --seconds 100 --staging 3MiB "${@:2}" >&2 &
  client=$!
  until grep -qE 'prefer:. .*anon=' "/proc/$client/numa_maps"; do
    kill -0 $client
    sleep 0.2
  done
  show "$1" $client
  kill -KILL $client
}

modprobe --all nvme e1000e
until [[ $(echo /sys/block/nvme?n1) == *" "* ]]; do sleep 0.2; done
echo "== kernel"
for device in /sys/class/net/eth? /sys/class/nvme/nvme?; do
  echo "${device##*/} $(basename "$(readlink "$device/device")") $(<"$device/device/numa_node")"
  if [[ $device == */eth? && $(<"$device/device/numa_node") == 1 ]]; then far_nic=${device##*/}; fi
done
echo "== topo"
farspan topo --json
echo "== doctor"
farspan doctor --json

ip address add 10.77.0.1/24 dev "$far_nic"
ip link set "$far_nic" up
serve auto --listen 10.77.0.1:0 --insecure
serve off --listen 10.77.0.1:0 --insecure --numa off
serve cxl --listen 127.0.0.1:0 --numa 2
echo "== absent"
farspan serve --memory 64MiB --listen 127.0.0.1:0 --numa 3 2>&1 || echo "status $?"

transfer cuda0 --device cuda:0
transfer cuda1 --device cuda:1
transfer kept --device cuda:1 --keep-affinity

taskset --cpu-list 0 tiers_probe host
LD_LIBRARY_PATH=$double tiers_probe cuda:1
