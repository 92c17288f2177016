#!/usr/bin/env bash
# Becomes an S3 server (SeaweedFS) that checks signatures, for tests and benchmarks. It has no bucket at first.
# Usage: AWS_ACCESS_KEY_ID=… AWS_SECRET_ACCESS_KEY=… tests/s3-server.sh FOLDER LOOPBACK_IP:PORT
#        tests/s3-server.sh install
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/target/s3
if [ "$1" = install ]; then
  [ -x "$tools/bin/weed" ] || micromamba create -qy -p "$tools" -c conda-forge seaweedfs=4.18 rclone
  exit
fi

# Its sockets in /tmp are named after its ports, so no two servers may share one.
read -r master volume filer master_rpc volume_rpc filer_rpc s3_rpc < <(python3 -c '
import socket, sys
listeners = [socket.create_server((sys.argv[1], 0)) for _ in range(8)]
print(*[port for port in (each.getsockname()[1] for each in listeners) if port != int(sys.argv[2])][:7])' "${2%:*}" "${2#*:}")
exec "$tools/bin/weed" server -dir="$1" -ip="${2%:*}" -ip.bind="${2%:*}" -master.telemetry=false \
  -volume.max=20 -master.volumeSizeLimitMB=1024 -volume.minFreeSpace=0 \
  -master.port="$master" -master.port.grpc="$master_rpc" -volume.port="$volume" -volume.port.grpc="$volume_rpc" \
  -filer.port="$filer" -filer.port.grpc="$filer_rpc" -filer.localSocket="$1/filer.sock" \
  -s3 -s3.port="${2#*:}" -s3.port.grpc="$s3_rpc" -s3.port.iceberg=0 -s3.localSocket="$1/s3.sock"
