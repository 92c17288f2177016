#!/usr/bin/env bash
# Runs COMMAND beside a one-node Kubernetes cluster whose pods really run (kubelet, containerd, runc).
#
#   with-node.sh ROOTFS COMMAND [ARG...]
#
# ROOTFS (a folder: your binary and its shared libraries) plus busybox becomes the image localhost/executor:1.
# Everything lives in new network, mount and pid namespaces with loopback only, so nothing leaves or outlives
# the run, and COMMAND must start its own Postgres and server. Pods need `hostNetwork: true`,
# `dnsPolicy: Default` and `imagePullPolicy: Never`. Resource limits are not enforced. Needs root and Debian.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export KUBE_PREFIX=${KUBE_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/slackwater-kube}
runtime=$KUBE_PREFIX-runtime

if [[ -z ${NODE_STATE:-} ]]; then
  [[ $# -ge 2 && -d $1 ]] || { echo "usage: $0 ROOTFS COMMAND [ARG...]" >&2; exit 2; }
  "$here/api-server.sh" install >/dev/null
  [[ -x $runtime/usr/bin/containerd ]] || (
    mkdir -p "$runtime" && cd "$runtime"
    apt-get update -qq && apt-get download -qq containerd runc busybox-static
    for package in *.deb; do dpkg -x "$package" .; done
  ) >&2
  NODE_STATE=$(mktemp -d) && export NODE_STATE
  trap 'rm -rf -- "$NODE_STATE"' EXIT
  timeout -s KILL "${NODE_SECONDS:-600}" unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

rootfs=$1 node=$NODE_STATE
shift
ip link set lo up
for folder in /run /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done # hard-coded paths stay private
# The kubelet rewrites these machine-wide settings; private stand-ins keep the real ones as they are.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp /run/sysctl.XXXX)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
export PATH=$runtime/usr/bin:$runtime/usr/sbin:$PATH
exports=$(KUBE_STATE=$node/kube KUBE_CONTROLLERS=1 KUBE_SCHEDULER=1 "$here/api-server.sh" up)
eval "$exports"

mkdir -p "$node"/{cni,image/rootfs/bin}
echo '{"cniVersion":"0.3.1","name":"lo","plugins":[{"type":"loopback"}]}' >"$node/cni/10-lo.conflist" # makes the node Ready
cat >"$node/containerd.toml" <<TOML
version = 2
root = "$node/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/executor:1"
  stream_server_address = "127.0.0.1"
  restrict_oom_score_adj = true # ask for no OOM protection
  disable_cgroup = true         # containers stay under the caller's limits
  [plugins."io.containerd.grpc.v1.cri".cni]
    conf_dir = "$node/cni"
TOML
containerd --config "$node/containerd.toml" >"$node/containerd.log" 2>&1 &

cp -a "$rootfs/." "$node/image/rootfs/"
(
  cd "$node/image"
  cp "$runtime/bin/busybox" rootfs/bin/
  for applet in $(rootfs/bin/busybox --list); do [[ -e rootfs/bin/$applet ]] || ln -s busybox "rootfs/bin/$applet"; done
  tar -C rootfs -cf layer.tar .
  printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/usr/local/bin:/bin"],"Cmd":["sleep","100000"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
  echo '[{"Config":"config.json","RepoTags":["localhost/executor:1"],"Layers":["layer.tar"]}]' >manifest.json
  tar -cf image.tar manifest.json config.json layer.tar
  ctr -n k8s.io images import image.tar >/dev/null
)

cat >"$node/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
readOnlyPort: 0
healthzPort: 0
authentication: {anonymous: {enabled: false}, webhook: {enabled: true}}
authorization: {mode: Webhook}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
oomScoreAdj: 1
maxOpenFiles: $(ulimit -n)
resolvConf: ""
volumePluginDir: $node/flex
podLogsDir: $node/pod-logs
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
protectKernelDefaults: true # fail rather than change any other setting
YAML
kubelet --config "$node/kubelet.yaml" --kubeconfig "$KUBECONFIG" --root-dir "$node/kubelet" \
  --cert-dir "$node/pki" --hostname-override 127.0.0.1 >"$node/kubelet.log" 2>&1 &
kubectl wait --for=create node/127.0.0.1 --timeout=60s >/dev/null
kubectl wait --for=condition=Ready node/127.0.0.1 --timeout=60s >/dev/null
kubectl taint node 127.0.0.1 node.kubernetes.io/not-ready- >/dev/null || true # no controller here lifts it

"$@" # when this shell ends, the pid namespace ends everything in it
