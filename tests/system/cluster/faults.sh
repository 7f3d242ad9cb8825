#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: faults.sh PROGRAM FAILOVER
#
# Faults, tables and counters in a fabric of several hosts. PROGRAM has the cases that need verbs.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"

setup --nobody
program=$(stage "$1")
failover=$(stage "$2")

# refused STATUS REGEX WORD...
refused() {
	local out status=0

	out=$(user_umbra fault "${@:3}" 2>&1) || status=$?
	expect_equal "the status of '${*:3}'" "$1" "$status"
	expect_match "the message of '${*:3}'" "$2" "$out"
}

# links STATE: the ports that have it, as HOST/DEVICE.
links() {
	user_umbra show port | awk -v state="$1" '$4 == state { print $1 "/" $2 }' | xargs
}

# received HOST DEVICE
received() {
	user_umbra show port | awk -v host="$1" -v device="$2" '$1 == host && $2 == device { print $NF }'
}

has_received() {
	(($(received "$@") > 0))
}

user_umbra run --devices 1 true
expect_equal "a lone port's columns" "PORT MESSAGES BYTES" "$(user_umbra run "$umbra" show port | head -1 | xargs)"
expect_match "its JSON" '"host": 1, "device": "umbra0"' "$(user_umbra run "$umbra" show port --json)"

user_umbra up --hosts 3 --devices 2
for host in 2 3; do
	user_umbra run --host $host true
done
user_umbra run env UMBRA_TEST_COMMAND="$umbra" "$program"

refused 1 'no host 4, but only 3' port down host 4
refused 1 "no host has a device 'mlx5_0'; the last is umbra1" port down dev mlx5_0
refused 2 "unexpected|takes no" port up for 1s
user_umbra fault port down dev umbra1 >/dev/null
expect_equal "a rail" "1/umbra1 2/umbra1 3/umbra1" "$(links down)"
refused 1 'holds other ports too' port up host 2
user_umbra fault port up dev umbra0
user_umbra fault device remove host 2-3 dev umbra0 >/dev/null
expect_equal "removed" "2/umbra0 3/umbra0" "$(links removed)"
expect_equal "what a host has left" umbra1 "$(user_umbra run --host 3 ls /sys/class/infiniband)"
user_umbra fault port up
user_umbra fault device add host 2-3
expect_equal "all back" 6 "$(links up | wc -w)"
user_umbra down

# The limit keeps the first rail from finishing before it is taken down.
user_umbra up --hosts 2 --devices 2 --adapter connectx-ib
user_umbra fault bandwidth 1Mbit dev mlx5_0 >/dev/null
port=$(free_port)
user_umbra run --host 2 "$failover" receive host2 "$port" 1 >"$tmp/receiver" &
receiver=$!
wait_for_listener "$port" $receiver
user_umbra run --host 1 "$failover" send host2 "$port" 1 >"$tmp/sender" &
wait_until has_received 2 mlx5_0
expect_match "a QP's place" ' 2 +mlx5_1 .*failover' "$(user_umbra show qp)"
expect_match "top" '"host":2,"device":"mlx5_1"' "$(user_umbra top --json --interval 0.01)"
user_umbra fault port down host 2 dev mlx5_0 >/dev/null
wait $!
wait $receiver
expect_equal "the receiver" "all 1048576 bytes are right" "$(<"$tmp/receiver")"
expect_equal "the sender" "mlx5_0 carried $(received 2 mlx5_0) bytes, and failed: transport retry counter exceeded
mlx5_1 carried $(received 2 mlx5_1) bytes" "$(<"$tmp/sender")"
expect_match "the cause" " 1 +mlx5_0 .*RETRY_EXC_ERR.*the peer's port is down: fault 2" "$(user_umbra show errors)"
user_umbra down

user_umbra up --hosts 256 --devices 8
user_umbra fault power off host 1-256 >/dev/null
expect_equal "without power" 2048 "$(links removed | wc -w)"
user_umbra fault power on host 1-256
expect_equal "with power" 2048 "$(links up | wc -w)"
user_umbra down
