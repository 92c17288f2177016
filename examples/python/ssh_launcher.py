#!/usr/bin/env python3
"""The three scripts of a launcher that starts executors on a list of machines, over SSH.

Each machine needs `slackwater`, and `flock` and `setsid` of util-linux. Logging in must ask no question.
"""

import argparse
import json
import random
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Well within the launcher's timeout, so that one machine that hangs does not fail the whole list.
LONGEST_SECONDS = 30

# An executor has a folder on its machine, and holds the lock in there for as long as it runs.
START = """
umask 077 && mkdir -p {folder} && cd {folder} && exec 9>>lock || exit
flock -n 9 && [ ! -e pid ] || exit 0
export SLACKWATER_WORK_DIR="$PWD" {variables}
setsid {program} executor start >log 2>&1 </dev/null &
echo $! >pid
"""
STOP = """
[ -e {folder} ] || exit 0
flock -n {folder}/lock true || kill "$(cat {folder}/pid)"
flock -w 5 {folder}/lock true || kill -KILL "$(cat {folder}/pid)"
flock -w 5 {folder}/lock true && rm -rf {folder}
"""
LIST = """
for folder in {root}/*; do
  [ -e "$folder/pid" ] || continue
  flock -n "$folder/lock" true && state=ended || state=running
  echo "${{folder##*/}} $state $(tail -n 1 "$folder/log")"
done
"""


class Site:
    def __init__(self, options: argparse.Namespace, installation: str) -> None:
        self.options = options
        self.root = shlex.quote(f"{options.folder}/{installation}")
        # Which machine has which executor is noted here, so that a machine that is down holds up no other.
        self.notes: Path = options.notes / installation
        self.notes.mkdir(parents=True, exist_ok=True)

    def ssh(self, host: str, script: str) -> subprocess.CompletedProcess[str]:
        config = ["-F", self.options.ssh_config] if self.options.ssh_config else []
        command = ["ssh", *config, "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "--", host, "sh"]
        # On standard input, since any user can read a command line, and the token is in there.
        try:
            return subprocess.run(
                command,
                input=script,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
                check=False,
                timeout=LONGEST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            print(f"{host} did not finish within {LONGEST_SECONDS} seconds", file=sys.stderr)
            return subprocess.CompletedProcess(command, 1, "")

    def placement(self) -> dict[str, str]:
        hosts = {}
        for note in self.notes.iterdir():
            try:
                hosts[note.name] = str(note.readlink())
            except FileNotFoundError:
                continue
        return hosts

    def start(self, executor: str, variables: dict[str, str]) -> int:
        placement = self.placement()
        if executor not in placement:
            load = Counter(placement.values())
            placement[executor] = min(self.options.hosts, key=lambda host: (load[host], random.random()))
            # A link is made together with its text, so nobody reads half a note.
            (self.notes / executor).symlink_to(placement[executor])
        script = START.format(
            folder=f"{self.root}/{executor}",
            variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
            program=shlex.quote(self.options.program),
        )
        return self.ssh(placement[executor], script).returncode

    def stop(self, executor: str) -> int:
        host = self.placement().get(executor)
        code = self.ssh(host, STOP.format(folder=f"{self.root}/{executor}")).returncode if host else 0
        if code == 0:
            (self.notes / executor).unlink(missing_ok=True)
        return code

    def list(self) -> int:
        placement = self.placement()
        # One whose machine does not answer may well be running.
        found = {executor: {"executor": executor, "state": "unknown"} for executor in placement}
        with ThreadPoolExecutor(32) as pool:
            script = LIST.format(root=self.root)
            answers = pool.map(lambda host: (host, self.ssh(host, script)), set(placement.values()))
            for host, answer in answers:
                for line in answer.stdout.splitlines():
                    executor, state, detail = (*line.split(" ", 2), "", "")[:3]
                    if placement.get(executor) == host:
                        found[executor] |= {"state": state, "detail": f"on {host}: {detail}"}
        json.dump(list(found.values()), sys.stdout)
        return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["start", "stop", "list"])
    parser.add_argument("hosts", nargs="*", help="for start: where executors may go, as ssh takes them")
    parser.add_argument("--program", default="slackwater", help="the path of slackwater on those machines")
    parser.add_argument("--folder", default=".slackwater-ssh", help="where executors keep their files there")
    parser.add_argument("--notes", type=Path, default=Path.home() / ".local/state/slackwater-ssh")
    parser.add_argument("--ssh-config", help="a file to use in place of ~/.ssh/config")
    options = parser.parse_intermixed_args()
    if options.action == "start" and not options.hosts:
        parser.error("start needs at least one host")
    order = json.load(sys.stdin)
    site = Site(options, order["installation"])
    if options.action == "start":
        return site.start(order["executor"], order["env"])
    return site.stop(order["executor"]) if options.action == "stop" else site.list()


if __name__ == "__main__":
    sys.exit(main())
