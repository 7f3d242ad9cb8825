# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154 # setup() sets the variables
#
# Stock programs, with the server on one host of hosts.sh and the client on another.

seconds=60
iterations=50
declare -A gid_indices

# address_of HOST: in the family that $family names.
address_of() {
	if [[ ${family-} == ipv6 ]]; then echo "fd00::$1"; else echo "10.0.0.$1"; fi
}

# find_gid HOST: sets $gid to the index of its address: the last, as index 0 can have it too.
find_gid() {
	local address

	address=$(address_of "$1")
	: "${gid_indices[$address]:=$("$tmp/on-$1" ibv_devinfo -v |
		grep -Po "GID\[ *\K[0-9]+(?=\]:\s+(::ffff:)?$address, RoCE v2)" | tail -n 1)}"
	gid=${gid_indices[$address]}
	[[ $gid ]] || fail "host $1 has no GID for $address"
}

# Any other host has the kernel's RDMA stack.
has_umbra() {
	[[ -e $tmp/netns-$1 ]]
}

listens_for_cm() {
	local show=("$umbra" show cm)

	has_umbra "$server_host" || show=(rdma resource show cm_id)
	has_ended "$server" || [[ $("$tmp/on-$server_host" "${show[@]}") == *" LISTEN "* ]]
}

# That is the default port of the ping-pongs, and of perftest.
listens_for_tcp() {
	has_ended "$server" || [[ $("$tmp/in-$server_host" ss -Htln sport = 18515) ]]
}

# serve cm|tcp COMMAND...
serve() {
	"$tmp/on-$server_host" timeout -k 2 $seconds "${@:2}" >"$tmp/server" 2>&1 &
	server=$!
	until "listens_for_$1"; do
		sleep 0.01
	done
}

# call REGEX COMMAND...: the client succeeds, and prints a line that matches.
call() {
	local status=0

	"$tmp/on-$client_host" timeout -k 2 $seconds "${@:2}" >"$tmp/client" 2>&1 || status=$?
	tail -n 20 "$tmp/server" "$tmp/client"
	expect_equal "the client's exit status" 0 "$(rping_status "$status" "$tmp/client")"
	expect_match "the client's output" "$1" "$(<"$tmp/client")"
}

expect_server_ends() {
	local status=0

	wait "$server" || status=$?
	status=$(rping_status "$status" "$tmp/server")
	((status == 0)) || fail "the server's exit status: expected 0, got $status: $(<"$tmp/server")"
	expect_equal "complaints" "" "$(grep -Eih "fail|error|mismatch|invalid data|couldn't|^umbra:" \
		"$tmp/server" "$tmp/client" || true)"
}

run_rping() {
	serve cm rping -s -a "$at" -C 20 -S 5000 -V
	call '^ping data: rdma-ping-19: ' \
		bash -o pipefail -c '"$@" | cut -c 1-60' - rping -c -a "$at" -C 20 -S 5000 -V -v
	expect_server_ends
}

# ucmatose or udaddy
run_example() {
	serve cm "$@" -b "$at"
	call '^return status 0' "$@" -s "$at"
	expect_server_ends
}

# Their own exchange is over IPv4 in any case.
run_pingpong() {
	find_gid "$server_host"
	serve tcp "$@" -c -n $iterations -g "$gid"
	find_gid "$client_host"
	call "^$iterations iters in " "$@" -c -n $iterations -g "$gid" "10.0.0.$server_host"
	expect_server_ends
}

run_perftest() {
	local command libraries="" result="^ [0-9]+ +$iterations +"

	if grep -q '^cpu MHz' /proc/cpuinfo; then
		libraries+=:$(stage "$UMBRA_BUILD/tests/system/clients/libquick-clock.so")
	fi
	if ! has_umbra "$server_host"; then
		libraries+=:$(stage "$UMBRA_BUILD/tests/system/wire/liblate-connect.so")
	fi
	# shellcheck disable=SC2016 # it extends what `umbra run` has set
	command=(bash -c 'LD_PRELOAD=${LD_PRELOAD-}$0 exec "$@"' "$libraries" "$@" -F -n "$iterations")
	if [[ " $* " == *" -R "* ]]; then
		serve cm "${command[@]}"
		call "$result" "${command[@]}" "$at"
	elif [[ ${family-} != ipv6 ]] && has_umbra "$server_host" && has_umbra "$client_host"; then
		serve tcp "${command[@]}"
		call "$result" "${command[@]}" "$at"
	else
		find_gid "$server_host"
		serve tcp "${command[@]}" -x "$gid"
		find_gid "$client_host"
		call "$result" "${command[@]}" -x "$gid" "10.0.0.$server_host"
	fi
	expect_server_ends
}

# UCX finds the wire by itself, without the variable that --wire sets for it.
run_ucx() {
	local command=(env -u UCX_IB_GID_INDEX UCX_TLS=rc_v "$@" -p 18515 -t tag_bw -w 2 -n "$iterations")

	serve tcp "${command[@]}"
	call "^Final: +$iterations " "${command[@]}" "$at"
	expect_server_ends
}

run_blockio() {
	local blockio size=1000001 file

	blockio=$(stage "$UMBRA_BUILD/examples/blockio/blockio")
	rm -f copy pid
	for file in disk source; do
		head -c $size /dev/urandom >$file
		chmod a+rw $file
	done
	# shellcheck disable=SC2016 # for the shell on that host
	serve cm bash -c 'echo $$ >pid && exec "$@"' - "$blockio" serve "$at" 7471 disk
	call "^verified $size of $size bytes" "$blockio" put "$at" 7471 source
	call "^verified $size of $size bytes" "$blockio" get -b 9973 "$at" 7471 copy
	"$tmp/in-$server_host" bash -c "kill $(<pid)"
	expect_server_ends
	cmp source disk
	cmp source copy
}

# run_program SERVER-HOST CLIENT-HOST PROGRAM [OPTION...]
run_program() {
	server_host=$1 client_host=$2 at=$(address_of "$1")
	shift 2
	case $1 in
	rping | blockio) "run_$1" ;;
	ucmatose | udaddy) run_example "$@" ;;
	ibv_*_pingpong) run_pingpong "$@" ;;
	ib_*) run_perftest "$@" ;;
	ucx_perftest) run_ucx "$@" ;;
	*) fail "there is no program $1" ;;
	esac
}
