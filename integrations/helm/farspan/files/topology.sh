#!/bin/sh
# Turns the host's labels into the node's settings. The downward API gives a pod only its own labels.
set -eu

account=/etc/farspan/account
case $KUBERNETES_SERVICE_HOST in
  *:*) server=[$KUBERNETES_SERVICE_HOST] ;;
  *) server=$KUBERNETES_SERVICE_HOST ;;
esac
# The token goes through a pipe, to stay out of the process list.
host=$(printf 'Authorization: Bearer %s\n' "$(cat $account/token)" |
  curl --silent --show-error --fail --max-time 30 --noproxy '*' --cacert $account/ca.crt \
    --header @- "https://$server:$KUBERNETES_SERVICE_PORT/api/v1/nodes/$HOST_NAME")

printf '%s' "$host" | jq --raw-output '
  (.metadata.labels // {}) as $has
  | if env.ZONE_FROM == "" then empty
    elif ($has[env.ZONE_FROM] // "") != "" then @sh "export FARSPAN_ZONE=\($has[env.ZONE_FROM])"
    else "host \(env.HOST_NAME) has no label \(env.ZONE_FROM), which topology.zoneFrom names\n"
      | halt_error(1)
    end,
    ((env.LABELS | split(" ")) + (env.LABELS_FROM | split(" ") | map($has[.] // "")) - [""]
      | @sh "export FARSPAN_LABELS=\(unique | join(","))")
' >/run/farspan/topology
