#!/usr/bin/env bash
# A real Kubernetes API server on loopback, for tests. No kubelet: pods never run.
#
#   api-server.sh up      install if needed, start from empty state, print `export` lines
#   api-server.sh down    stop what `up` started (by pid) and delete its state
#   api-server.sh status
#   api-server.sh stop-api, start-api    an outage of the API server alone
#   api-server.sh install    install if needed with micromamba, and print the folder of the programs
#
#   eval "$(api-server.sh up)"; kubectl get ns; api-server.sh down
#
# KUBE_PREFIX       where the binaries are or get installed  (default: in the user cache)
# KUBE_STATE        certificates, tokens, logs, etcd data    (default: in the temporary folder)
# KUBE_PORT         API port; etcd takes the next two        (default: 16443)
# KUBE_CONTROLLERS  1 = also run kube-controller-manager (quota, GC, namespace deletion)
# KUBE_SCHEDULER    1 = also run kube-scheduler
#
# Writes admin.kubeconfig (system:masters) and app.kubeconfig (user "app", no rights until bound).
set -euo pipefail

prefix=${KUBE_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/slackwater-kube}
state=${KUBE_STATE:-${TMPDIR:-/tmp}/slackwater-kube-state}
port=${KUBE_PORT:-16443}
bin=$prefix/bin
components=(kube-scheduler kube-controller-manager kube-apiserver etcd) # stop order

# True only if the recorded pid is still the process we started (its arguments name our state dir).
alive() {
  [[ -f $state/$1.pid ]] && grep -qaF -- "$state/" "/proc/$(<"$state/$1.pid")/cmdline" 2>/dev/null
}

spawn() {
  local name=$1
  shift
  printf '%s\0' "$@" >"$state/$name.args"
  "$bin/$name" "$@" </dev/null >"$state/$name.log" 2>&1 &
  echo $! >"$state/$name.pid"
}

kc() { "$bin/kubectl" --kubeconfig "$state/admin.kubeconfig" --cache-dir "$state/cache" --request-timeout=5s "$@"; }

wait_for() { # component, command...
  local name=$1 deadline=$((SECONDS + 90))
  shift
  until "$@" >/dev/null 2>&1; do
    sleep 0.2
    if ! alive "$name" || ((SECONDS > deadline)); then
      echo "$name did not become ready:" >&2
      tail -n 15 "$state/$name.log" >&2
      return 1
    fi
  done
}

kubeconfig() { # user, token
  cat >"$state/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$port", certificate-authority: "$state/ca.crt"}}]
users: [{name: $1, user: {token: "$2"}}]
contexts: [{name: local, context: {cluster: local, user: $1, namespace: default}}]
current-context: local
YAML
}

credentials() (
  cd "$state"
  local ec=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) admin app
  # A CA plus a leaf, because rustls rejects a CA certificate used as a server certificate.
  openssl req -x509 "${ec[@]}" -subj /CN=test-ca -keyout ca.key -out ca.crt 2>openssl.log
  openssl req -x509 "${ec[@]}" -subj /CN=kube-apiserver -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
    -addext subjectAltName=IP:127.0.0.1,DNS:localhost -keyout server.key -out server.crt 2>>openssl.log
  openssl ecparam -name prime256v1 -genkey -noout -out sa.key
  admin=$(openssl rand -hex 24) app=$(openssl rand -hex 24)
  printf '%s,admin,1,"system:masters"\n%s,app,2\n' "$admin" "$app" >tokens.csv
  kubeconfig admin "$admin"
  kubeconfig app "$app"
)

install() {
  mkdir -p "$(dirname "$prefix")"
  # Locked, since several tests may start at once.
  [[ -f $prefix/.installed ]] || flock "$prefix.lock" sh -c '[ -f "$1/.installed" ] || {
    rm -rf "$1" && micromamba create -q -y -p "$1" -c conda-forge \
      kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm && touch "$1/.installed"; }' - "$prefix" >&2
}

# Its state is thrown away or is etcd's to keep, so nothing needs a graceful end.
stop() {
  alive "$1" || return 0
  local pid
  pid=$(<"$state/$1.pid")
  kill -KILL "$pid" 2>/dev/null || true
  # Its ports stay open until its last thread has ended.
  for _ in {1..100}; do grep -qsE '^State:\s[^Z]' "/proc/$pid"/task/*/status || break; sleep 0.1; done
}

down() {
  local name
  for name in "${components[@]}"; do stop "$name"; done
  if [[ -f $state/.kube-up ]]; then rm -rf -- "$state"; fi
}

up() {
  if alive kube-apiserver; then echo "already running; run '$0 down' first" >&2; exit 1; fi
  install
  down
  # Never mistake someone else's server for ours.
  if [[ -n $(ss -Hltn "sport >= :$port and sport <= :$((port + 2))") ]]; then
    echo "ports $port-$((port + 2)) are in use; set KUBE_PORT" >&2
    exit 1
  fi
  mkdir -m 700 "$state" # fails rather than adopt a directory that is not ours
  touch "$state/.kube-up"
  trap down EXIT
  credentials

  local client=http://127.0.0.1:$((port + 1)) peer=http://127.0.0.1:$((port + 2))
  spawn etcd --name=test --data-dir="$state/etcd" --logger=zap \
    --listen-client-urls="$client" --advertise-client-urls="$client" \
    --listen-peer-urls="$peer" --initial-advertise-peer-urls="$peer" --initial-cluster="test=$peer"
  wait_for etcd "$bin/etcdctl" --endpoints="$client" --command-timeout=1s endpoint health

  # The service range only numbers Service objects; nothing listens on it or dials it.
  spawn kube-apiserver --etcd-servers="$client" \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$port" \
    --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
    --tls-cert-file="$state/server.crt" --tls-private-key-file="$state/server.key" \
    --token-auth-file="$state/tokens.csv" --anonymous-auth=false --authorization-mode=RBAC \
    --service-account-issuer="https://127.0.0.1:$port" \
    --service-account-key-file="$state/sa.key" --service-account-signing-key-file="$state/sa.key" \
    --kubelet-preferred-address-types=InternalIP --profiling=false
  wait_for kube-apiserver kc get --raw /readyz

  if [[ ${KUBE_CONTROLLERS:-0} == 1 ]]; then
    # No node-lifecycle controller, so hand-made Node objects stay Ready.
    spawn kube-controller-manager --kubeconfig="$state/admin.kubeconfig" \
      --bind-address=127.0.0.1 --secure-port=0 --leader-elect=false \
      --root-ca-file="$state/ca.crt" --flex-volume-plugin-dir="$state/flex" \
      --controllers=serviceaccount,resourcequota,garbagecollector,namespace,disruption,root-ca-cert-publisher
    wait_for kube-controller-manager kc get serviceaccount default
  else
    wait_for kube-apiserver kc create serviceaccount default
  fi
  if [[ ${KUBE_SCHEDULER:-0} == 1 ]]; then
    spawn kube-scheduler --kubeconfig="$state/admin.kubeconfig" \
      --bind-address=127.0.0.1 --secure-port=0 --leader-elect=false
  fi
  trap - EXIT
  printf 'export KUBECONFIG=%q KUBECACHEDIR=%q PATH=%q:"$PATH"\n' "$state/admin.kubeconfig" "$state/cache" "$bin"
}

case ${1:-} in
  up) up ;;
  down) down ;;
  install) install && echo "$bin" ;;
  stop-api) stop kube-apiserver ;;
  start-api)
    mapfile -d '' arguments <"$state/kube-apiserver.args"
    spawn kube-apiserver "${arguments[@]}"
    wait_for kube-apiserver kc get --raw /readyz ;;
  status)
    for name in "${components[@]}"; do
      if alive "$name"; then echo "$name $(<"$state/$name.pid")"; fi
    done
    alive kube-apiserver ;;
  *) echo "usage: $0 up|down|status|stop-api|start-api|install" >&2; exit 2 ;;
esac
