# shellcheck shell=bash
# The world that the manual's examples take for granted. Source it in new user, network, mount and
# process namespaces, in a folder that conftest.py has filled. $CHECKOUT is the repository.
set -euo pipefail
umask 077
trap 'echo "failed: $BASH_COMMAND"' ERR

ip link set lo up
echo "127.0.0.1 localhost gpu-1 e1 e2 e3 $HOSTNAME" >hosts
for number in {1..9}; do echo "127.0.0.$number ram-$number"; done >>hosts
mount --bind hosts /etc/hosts
mkdir -p root/{mnt/nvme,etc/systemd/system,etc/farspan,var/lib}

# Returns once the node serves, as a reader would wait for its line "ready".
start_node() {
  local output=node$((++nodes)).out
  : >"$output"
  command farspan serve --log-level warning "$@" >"$output" &
  until [[ -s $output ]]; do
    kill -0 $! 2>/dev/null || { wait $! || return; }
    sleep 0.02
  done
}
nodes=0

# start_pool NODES [FLAG...]: on ram-1 and up, each at the default port.
start_pool() {
  local number join=()
  for number in $(seq "$1"); do
    start_node --memory 512MiB --listen "ram-$number" --ramp 0 "${join[@]}" "${@:2}"
    join=(--join ram-1)
  done
  export FARSPAN_POOL=farspan://ram-1:7411
}

add_tenant() { command farspan tenant add "$1" --pool "${2:-ram-1}" --secret-file secret; }

# Another pool, on ram-9, with a secret and the tenant "speech".
start_guarded_pool() {
  start_node --memory 512MiB --listen ram-9 --secret-file secret
  add_tenant speech ram-9 >token
}

start_etcd() {
  openssl req -x509 -newkey ed25519 -noenc -keyout node-key.pem -out node.pem -subj /CN=etcd \
    -addext subjectAltName=DNS:e1,DNS:e2,DNS:e3,IP:127.0.0.1 2>/dev/null
  cp node.pem ca.pem
  etcd --listen-client-urls "$1://127.0.0.1:2379" --advertise-client-urls "$1://e1:2379" \
    --cert-file node.pem --key-file node-key.pem --heartbeat-interval 10 --election-timeout 100 \
    >etcd.log 2>&1 &
  until grep -q "ready to serve" etcd.log; do kill -0 $! && sleep 0.05; done
}

# A command that needs a NIC must get as far as missing it. The doctor's 1 is for its findings.
farspan() {
  local status=0
  if [[ $1 == serve ]]; then
    start_node "${@:2}" 2>said || status=$?
    if ((status == 0)) && [[ $* == *"--listen ram-1 --secret-file"* ]]; then add_tenant a >token; fi
  else
    command farspan "$@" 2>said || status=$?
  fi
  cat said >&2
  if [[ $1 == doctor && ! -s said ]] && ((status == 1)); then return 0; fi
  if grep -qE "no RDMA device|no such PCI device" said; then return 0; fi
  return $status
}

# Stand-ins for what cannot run here. Each checks or does what it can.

sudo() { if [[ $1 == -E ]]; then "${@:2}"; else "$@"; fi; }
make() { command make --directory "$CHECKOUT" --dry-run "$@" >/dev/null; }
apt() { for package in "${@:2}"; do [[ -n $(apt-cache pkgnames "$package") ]]; done; }
ssh() { bash -n -c "$2"; }
sbatch() { bash -n "$3"; }
systemctl() { [[ -f root/etc/systemd/system/$3.service ]]; }
helm() { "$CHECKOUT/build/kubernetes/bin/helm" template "${@:2}" | grep -c "kind: DaemonSet"; }
mpirun() {
  while [[ $1 == -* ]]; do
    if [[ $1 == -x ]]; then export "${2?}"; fi
    shift 2
  done
  if [[ $1 == env ]]; then all_reduce_perf; else command mpirun -n 2 "$@"; fi
}
docker() {
  case $1 in
    build) [[ -f $3 ]] ;;
    push) ;;
    run)
      while [[ $1 != farspan:* ]]; do shift; done
      farspan "${@:2}"
      ;;
    *) false ;;
  esac
}
kubectl() {
  case $1 in
    apply) [[ -f $3 ]] ;;
    create) if [[ $* == */dev/stdin ]]; then cat >/dev/null; fi ;;
    exec)
      while [[ $1 != -- ]]; do shift; done
      "${@:2}"
      ;;
    label | rollout) ;;
    *) false ;;
  esac
}
# tests/serving runs the engines' side of the adapters.
vllm() { python "$CHECKOUT/tests/docs/engine.py" "$@"; }
lmcache() { vllm "$@"; }
python() { if [[ $1 == -m ]]; then vllm "$@"; else command python "$@"; fi; }
ctest() { command ctest --show-only --no-tests=error "$@" >/dev/null; }
cmake() { grep -q "option($(grep -oP -- '-D\K\w+' <<<"$*") " "$CHECKOUT/CMakeLists.txt"; }
ninja() { grep -q "add_custom_target($3 " "$CHECKOUT/bench/CMakeLists.txt"; }
nvidia-smi() { cat matrix.txt; }
all_reduce_perf() { cat all_reduce.log; }
ibv_devinfo() { echo "hca_id: mlx5_0"; }
dpdk-devbind.py() { :; }
modprobe() { :; }
sysctl() { [[ -e /proc/sys/$(tr . / <<<"${1%=*}") ]]; }
