#!/bin/bash
# SPDX-License-Identifier: MIT
#
# What a fabric is made of, and for how long: `umbra up` and `down`, and the options of `umbra run`.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"

setup --nobody

# devices [OPTION...]: the names that libibverbs lists.
devices() {
	user_umbra run "$@" ibv_devices | awk 'NR > 2 { print $1 }' | xargs
}

# refused STATUS REGEX ARGUMENT...
refused() {
	local out status=0

	out=$(user_umbra "${@:3}" 2>&1) || status=$?
	expect_equal "the status of '${*:3}'" "$1" "$status"
	expect_match "the message of '${*:3}'" "$2" "$out"
}

has_traffic() {
	user_umbra show port --json | grep -q '"bytes": [1-9]'
}

kill_daemon() {
	kill -KILL "$(<"$UMBRA_DIR/lock")"
	flock "$UMBRA_DIR/lock" true
}

refused 2 'from 1 to 8' up --devices 9
refused 2 'from 1 to 256' up --hosts 257
refused 2 'from 1 to 256' run --host 0 true
[[ ! -e $UMBRA_DIR ]] || fail "a refused option has made a fabric"

# An idle fabric takes each command's options, and forgets them.
expect_equal "three devices" "umbra0 umbra1 umbra2" "$(devices --devices 3)"
expect_equal "an adapter's names" "mlx5_0" "$(devices --adapter connectx-roce)"
expect_equal "no option" "umbra0" "$(devices)"
expect_equal "the nodes" "rdma_cm uverbs0" "$(user_umbra run ls /dev/infiniband | xargs)"
refused 125 'there is no host 2' run --host 2 true

# One that is in use is joined, unless an option contradicts it.
mkfifo -m 666 "$tmp/started" "$tmp/finish"
"${as_user[@]}" "$umbra" run --devices 2 sh -c "echo >$tmp/started; cat $tmp/finish" &
read -r <"$tmp/started"
expect_equal "joined" "umbra0 umbra1" "$(devices)"
expect_equal "joined, with its option" "umbra0 umbra1" "$(devices --devices 2)"
refused 125 'in use with other settings: .*--devices 2' run --devices 3 true
refused 1 'in use with other settings' up --hosts 2
echo >"$tmp/finish"
wait $!

# Commands that start together with one option do not take each other for users of another fabric.
pids=()
for _ in 1 2 3 4 5 6; do
	user_umbra run --devices 4 test -c /dev/infiniband/uverbs3 &
	pids+=($!)
done
for pid in "${pids[@]}"; do
	wait "$pid" || fail "one of six commands did not get its devices"
done

# Of those that bring it up together with different settings, only one succeeds.
for _ in 1 2 3 4 5; do
	winners=$(
		for n in 2 3 4 5; do
			user_umbra up --hosts $n 2>/dev/null && echo $n &
		done
		wait
	)
	expect_equal "the commands that succeeded" "$(user_umbra show hosts | tail -n +2 | wc -l)" "$winners"
	user_umbra down
done

# A host has a name too, and means nothing in another fabric or a later one.
user_umbra up --hosts 3
expect_equal "a host by its name" host3 "$(user_umbra run --host host3 uname -n)"
refused 125 "no host 'host4'" run --host host4 true
user_umbra run --host 3 env UMBRA_DIR="$tmp/other" "$umbra" run test -c /dev/infiniband/uverbs0 ||
	fail "a command on host 3 cannot use a separate fabric"
remove_fabric "$tmp/other"
user_umbra run --host 3 sh -c "'$umbra' down && '$umbra' up --hosts 2" ||
	fail "a command on host 3 cannot bring up a smaller fabric"

# Taking it down ends traffic, and a program that is left does not hold up the next fabric.
port=$(free_port)
user_umbra run --host 1 timeout 20 ibv_rc_pingpong -g 0 -p "$port" -n 2000000000 >"$tmp/server" 2>&1 &
server=$!
wait_for_listener "$port" $server
user_umbra run --host 2 timeout 20 ibv_rc_pingpong -g 0 -p "$port" -n 2000000000 host1 >/dev/null 2>&1 &
client=$!
"${as_user[@]}" "$umbra" run sh -c "echo >$tmp/started; cat $tmp/finish" &
read -r <"$tmp/started"
wait_until has_traffic
refused 0 '2 open contexts have lost the device' down
wait $server $client || true
expect_match "the server's end" 'Failed status' "$(<"$tmp/server")"

user_umbra up --hosts 256 --devices 2 --adapter connectx-ib
echo >"$tmp/finish"
user_umbra up --hosts 256
refused 125 'is up with other settings.*umbra down' run --adapter rxe true
lid=/sys/class/infiniband/mlx5_1/ports/1/lid
expect_equal "the last LID" 0x201 "$(user_umbra run --host 256 cat $lid)"
expect_equal "a nested command's host" 0x7 "$(user_umbra run --host 3 "$umbra" run cat $lid)"
kill_daemon
expect_equal "after a restart" "mlx5_0 mlx5_1" "$(devices --host 3)"
kill_daemon
expect_equal "ports, with no daemon left" 512 "$(user_umbra show port | tail -n +2 | wc -l)"

# A cleaner of temporary files does not take it down.
rm -r "$UMBRA_DIR/sys/hosts/256/sys/devices"
wait_until test -s "$UMBRA_DIR/sys/hosts/256${lid/lid/counters/port_xmit_data}"
rm "$UMBRA_DIR/settings"
wait_until test -s "$UMBRA_DIR/settings"
kill_daemon
expect_equal "after a cleaner" "mlx5_0 mlx5_1" "$(devices --host 200)"

user_umbra down
flock --nonblock "$UMBRA_DIR/lock" true || fail "the daemon has outlived the fabric"
refused 0 'no fabric is up' down
expect_equal "after down" "umbra0" "$(devices)"
