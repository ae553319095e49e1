#!/bin/sh
# Runs a command in a new network namespace that has only loopback, so that no host can reach its maker's servers.
lacks() { echo "The hosts' tests cannot run here: they need $1." >&2; exit 1; }
PATH="$PATH:/usr/sbin:/sbin"
[ "$(uname)" = Linux ] || lacks "Linux, for a network namespace"
command -v unshare >/dev/null || lacks "unshare, from util-linux"
command -v ip >/dev/null || lacks "ip, from iproute2"
command -v tmux >/dev/null || lacks "tmux, for the hosts' terminals"
[ "$(id -u)" = 0 ] && flags=-n || flags=-rn
unshare $flags true || lacks "the right to make a network namespace (unshare $flags)"
exec unshare $flags sh -c 'ip link set lo up && exec "$@"' sh "$@"
