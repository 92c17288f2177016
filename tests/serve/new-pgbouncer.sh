#!/usr/bin/env bash
# Runs the PgBouncer of Debian 13, which keeps prepared statements apart; that of Debian 12 cannot.
# The first run unpacks it with its libraries into the user's cache, from the machine's own Debian mirror.
set -euo pipefail
home=${XDG_CACHE_HOME:-$HOME/.cache}/slackwater-pgbouncer

install() {
  rm -rf "$home" && mkdir -p "$home"/apt/{lists/partial,none} && cd "$home/apt"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
  local own=(-qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none"
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  apt-get "${own[@]}" update
  apt-get "${own[@]}" download {pgbouncer,libc6,libcares2,libevent-2.1-7t64,libssl3t64}/trixie
  for package in *.deb; do dpkg -x "$package" "$home"; done
  rm -rf "$home/apt" && touch "$home/.installed"
}

mkdir -p "$(dirname "$home")"
# Locked, since several tests may start at once.
(flock 9 && if [[ ! -f $home/.installed ]]; then install; fi) 9>"$home.lock" >&2
libraries=$home/usr/lib/$(uname -m)-linux-gnu
exec "$libraries"/ld-linux-*.so.* --library-path "$libraries" "$home/usr/sbin/pgbouncer" "$@"
