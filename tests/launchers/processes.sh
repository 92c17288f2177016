#!/bin/sh
# The scripts of a launcher whose executors are processes, with homes like those of the local launcher.
# Usage: processes.sh start|stop|list, with ROOT and PROGRAM in the environment.
# A file named after the action in $ROOT.hooks is run first, and $ROOT.calls gets a line for each call.
order=$(cat)
executor=$(echo "$order" | sed -n 's/.*"executor":"\([^"]*\)".*/\1/p')
home=$ROOT/$executor
echo "$1 $executor" >>"$ROOT.calls"
[ ! -e "$ROOT.hooks/$1" ] || . "$ROOT.hooks/$1"
runs() { [ -e "$1/pid" ] && ! flock -n -s "$1/executor.log" true; }

case $1 in
start)
  mkdir -p "$home/work" && exec 9>>"$home/executor.log" || exit
  flock -w 1 9 && [ ! -e "$home/pid" ] || exit 0
  eval "$(echo "$order" | grep -o '"SLACKWATER_[A-Z_]*":"[^"]*"' | sed 's/^"\([A-Z_]*\)":/export \1=/')"
  [ ! -e "$ROOT.hooks/executor" ] || . "$ROOT.hooks/executor"
  SLACKWATER_WORK_DIR=$home/work setsid "$PROGRAM" executor start >&9 2>&9 </dev/null &
  echo $! >"$home/pid"
  ;;
stop)
  if runs "$home"; then kill -KILL "$(cat "$home/pid")" && flock -w 5 -s "$home/executor.log" true; fi
  rm -rf "$home"
  ;;
list)
  for home in "$ROOT"/*; do
    [ -e "$home" ] || continue
    if runs "$home" || [ ! -e "$home/pid" ]; then state=running; else state=ended; fi
    detail=$(tail -n 1 "$home/executor.log" | tr -cd '[:alnum:] :./-')
    echo "{\"executor\": \"${home##*/}\", \"state\": \"$state\", \"detail\": \"$detail\"}"
  done | paste -s -d , - | sed 's/.*/[&]/'
  ;;
esac
