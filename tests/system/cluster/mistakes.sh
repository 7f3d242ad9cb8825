#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: mistakes.sh MISTAKES
#
# Runs that program, and then stock ones on a terminal, between host 1 on the wire and host 2 off it.

# shellcheck source=tests/system/wire/hosts.sh
. "$(dirname "$0")/../wire/hosts.sh"
program=$(realpath "$1")
setup_hosts --nobody
add_host 1
plug_in 2
write_command on-2 nsenter --net="$tmp/netns-2" env UMBRA_DIR="$tmp/host-2" "${as_user[@]}" \
	"$umbra" run --
"$tmp/in-2" ip neighbour add 10.0.0.77 lladdr 02:00:00:00:00:77 dev net
"$tmp/on-2" "$(stage "$program")"

# on_terminal HOST COMMAND...: prints what Umbra says there, and a ping-pong's count.
on_terminal() {
	script -qc "$tmp/on-$1 timeout --foreground 20 ${*:2}" /dev/null </dev/null |
		grep -Eo '^umbra:.*|^[0-9]+ iters' || true
}

is_listening() {
	[[ $("$tmp/in-$1" ss -Htln "sport = :$port") ]]
}

# pingpong SERVER-HOST CLIENT-HOST PROGRAM [OPTION...]: leaves their words in the files of those names.
port=18515
pingpong() {
	local server

	port=$((port + 1))
	on_terminal "$1" "${@:3}" -e -n 2 -p $port >server &
	server=$!
	wait_until is_listening "$1"
	on_terminal "$2" "${@:3}" -e -n 2 -p $port "10.0.0.$1" >client
	wait $server
}

pingpong 2 2 ibv_rc_pingpong
expect_match "with no options" '^umbra: hint: .*by LID.*--adapter connectx-ib' "$(<server)"
pingpong 2 2 ibv_rc_pingpong -g 20
expect_match "with an empty index" '^umbra: hint: .*index that is not empty' "$(<server)"
pingpong 2 2 ibv_rc_pingpong -g 0
expect_equal "when all is well" "2 iters 2 iters" "$(cat server client | xargs)"

expect_match "librdmacm" '^umbra: hint: rdma_resolve_addr.*--wire' "$(on_terminal 2 rping -c -a 10.0.0.1)"

# Host 2 gives 127.0.0.1 to host 1, which answers with an address that host 2 cannot reach. Host 1's
# server then waits for a first message until it is ended.
port=$((port + 1))
"$tmp/on-1" timeout 20 ibv_rc_pingpong -e -g 0 -p $port &>/dev/null &
wait_until is_listening 1
expect_match "host 2" '^umbra: hint: .*10.0.0.1 is not on this host.*--wire' \
	"$(on_terminal 2 ibv_rc_pingpong -e -g 0 -p $port 10.0.0.1)"

port=$((port + 1))
"$tmp/on-2" timeout 20 ibv_rc_pingpong -e -g 0 -p $port &>/dev/null &
wait_until is_listening 2
loopback="the peer's GID, 127.0.0.1, is a loopback address.*--wire"
expect_match "host 1" "^umbra: hint: .*$loopback" \
	"$(on_terminal 1 ibv_rc_pingpong -e -g 0 -p $port 10.0.0.2)"
expect_match "its errors" "RETRY_EXC_ERR: $loopback" "$("$tmp/on-1" "$umbra" show errors)"
