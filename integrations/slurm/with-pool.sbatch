#!/usr/bin/env bash
#SBATCH --job-name=farspan
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --mem=0
#
# Usage: sbatch with-pool.sbatch SIZE PROGRAM [ARGUMENT...]
#
# Each host of the job lends SIZE to a pool that lasts as long as PROGRAM, which runs on the first
# host and may call `srun --overlap`. All hosts must see the folder from which the job is submitted,
# and a host's name must not resolve to loopback on that host.
set -euo pipefail

if (($# < 2)); then
  echo "usage: sbatch with-pool.sbatch SIZE PROGRAM [ARGUMENT...]" >&2
  exit 2
fi
memory=$1
shift

# Only this user can read it, so others on the cluster's network cannot use the pool.
private=$(mktemp -d "$SLURM_SUBMIT_DIR/farspan-$SLURM_JOB_ID.XXXXXX")
steps=()
finish() {
  kill "${steps[@]}" 2>/dev/null || true
  wait
  rm -rf "$private"
}
trap finish EXIT
head -c 32 /dev/urandom | base64 >"$private/secret"

# Starts a node on a free port of a host. It prints its address into a file.
start_node() {
  local host=$1
  shift
  srun --overlap --nodes=1 --ntasks=1 --cpus-per-task=4 --nodelist="$host" \
    farspan serve --memory "$memory" --listen "$host:0" --secret-file "$private/secret" \
    --drain-timeout 0 "$@" >"$private/$host.out" &
  steps+=($!)
}

# Prints the address of the node with this index, once it serves.
await_node() {
  local output=$private/${hosts[$1]}.out
  until grep -qs '^ready ' "$output"; do
    if ! kill -0 "${steps[$1]}" 2>/dev/null; then
      echo "the node on ${hosts[$1]} did not start" >&2
      return 1
    fi
    sleep 0.2
  done
  sed -n 's/^ready //p' "$output"
}

names=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
mapfile -t hosts <<<"$names"
start_node "${hosts[0]}"
pool=$(await_node 0)
for host in "${hosts[@]:1}"; do start_node "$host" --join "$pool"; done
for index in "${!hosts[@]}"; do await_node "$index" >/dev/null; done

farspan tenant add job --pool "$pool" --secret-file "$private/secret" >"$private/token"
FARSPAN_POOL=$pool FARSPAN_TOKEN_FILE=$private/token "$@"
