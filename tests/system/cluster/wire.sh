#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: wire.sh WIRE-LATER
#
# What --wire does to GID tables and devices, and how long it lasts.

# shellcheck source=tests/system/wire/hosts.sh
. "$(dirname "$0")/../wire/hosts.sh"
# shellcheck source=tests/system/cli/lib.sh
. "$(dirname "$0")/../cli/lib.sh"
program=$(realpath "$1")
setup_hosts --nobody
program=$(stage "$program")

# cable N: the interface netN with 10.0.N.1, and its far end.
cable() {
	ip -batch - <<-END
		link add name net$1 type veth peer name far$1
		link set dev net$1 addrgenmode none
		link set dev far$1 addrgenmode none
		link set dev net$1 up
		link set dev far$1 up
		address add 10.0.$1.1/24 dev net$1
	END
}

# gids DEVICE [OPTION...]
gids() {
	user_umbra run "${@:2}" ibv_devinfo -v -d "$1" |
		sed -En 's/^\s*GID\[ *([0-9]+)\]:\s*(::ffff:)?([^,]*), RoCE v2/\1=\3/p' | xargs
}

states() {
	user_umbra run ibv_devinfo | awk '$1 == "state:" { print $2 }' | xargs
}

# Asking for the interface by name spares the second that the kernel takes to notice its carrier.
set_carrier() {
	ip link set dev "far$1" "$2"
	ip link show dev "net$1" >/dev/null
}

sockets() {
	ss -Hanu | awk '{ sub(/:4791$/, "", $4); print $4 }' | sort | xargs
}

kill_daemon() {
	kill -KILL "$(daemon_pid)"
	flock "$UMBRA_DIR/lock" true
}

ip link del dev switch
cable 1
cable 2
cable 3
ip address add fd00::2/64 dev net2 nodad

expect_failure 2 'connectx-ib is an InfiniBand' user_umbra up --wire 10.0.1.1 --adapter connectx-ib
[[ ! -e $UMBRA_DIR ]] || fail "a refused option has made a fabric"
user_umbra up --adapter connectx-ib
expect_failure 125 'connectx-ib is an InfiniBand' user_umbra run --wire 10.0.1.1 true
user_umbra down

expect_failure 1 '10.0.9.1 is not an address' user_umbra up --wire 10.0.1.1 --wire 10.0.9.1
expect_equal "sockets after a failed up" "" "$(sockets)"
expect_failure 0 'no fabric is up' user_umbra down

# The wire's address takes index 0, and every other index keeps its own.
machine="1=10.0.1.1 2=10.0.2.1 3=10.0.3.1 4=::1 5=fd00::2"
user_umbra up
expect_equal "without the wire" "0=127.0.0.1 $machine" "$(gids umbra0)"
WIRE_COMMAND="$umbra run --wire fd00::2 true" WIRE_GID=fd00::2 user_umbra run "$program"
user_umbra down
user_umbra up
WIRE_COMMAND="$umbra up --wire fd00::2 --wire 10.0.2.1 --wire 10.0.1.1" WIRE_GID=::ffff:10.0.2.1 \
	user_umbra run "$program"
expect_equal "on the wire" "0=10.0.2.1 $machine 6=127.0.0.1" "$(gids umbra0)"
"${in_fabric[@]}" timeout 20 rping -s -a 127.0.0.1 -C 1 &>"$tmp/server" &
wait_until eval 'user_umbra show cm | grep -q LISTEN'
with_rping_status "${in_fabric[@]}" timeout 20 rping -c -a 127.0.0.1 -C 1 -V

# A port with several interfaces is up while any has a carrier.
set_carrier 2 down
ip address del 10.0.2.1/24 dev net2
expect_soon "GID 0, once its address has gone" 0=10.0.1.1 eval 'gids umbra0 | cut -d " " -f 1'
expect_equal "with one carrier" PORT_ACTIVE "$(states)"
set_carrier 1 down
expect_soon "with none" PORT_DOWN states
set_carrier 1 up
set_carrier 2 up
expect_soon "with both back" PORT_ACTIVE states
ip address add 10.0.2.1/24 dev net2
user_umbra down

# Each interface gets a device, and the last device takes the rest. What stays keeps its index.
user_umbra up --hosts 2 --devices 2 --wire 10.0.2.1 --wire 10.0.1.1 --wire fd00::2 --wire 10.0.3.1
first="0=10.0.2.1 1=127.0.0.1 2=127.100.0.1 3=10.0.2.1 5=::1 6=fd00::2"
second="0=10.0.1.1 1=10.0.1.1 2=10.0.3.1 3=127.101.0.1"
expect_equal "the first device" "$first" "$(gids umbra0)"
expect_equal "the second device" "$second" "$(gids umbra1)"
expect_equal "the second host" "0=127.101.0.2" "$(gids umbra1 --host 2)"
expect_failure 125 'only host 1' user_umbra run --wire 127.100.0.2 true
set_carrier 2 down
expect_soon "one rail down" "PORT_DOWN PORT_ACTIVE" states

# All of that holds across a restart, even for an address that is away meanwhile.
kill_daemon
expect_equal "GIDs after a restart" "$first, $second" "$(gids umbra0), $(gids umbra1)"
expect_equal "ports after a restart" "PORT_DOWN PORT_ACTIVE" "$(states)"
kill_daemon
ip link del dev net1
expect_match "the errors" 'cannot restore --wire: 10.0.1.1' "$(user_umbra run true && user_umbra show errors)"
cable 1
expect_soon "sockets" "10.0.1.1 10.0.2.1 10.0.3.1 [fd00::2]" eval 'LC_ALL=C sockets'
expect_match "the second device, later" '^0=10\.0\.[13]\.1 .*=10\.0\.1\.1' "$(gids umbra1)"
set_carrier 2 up
user_umbra down
expect_equal "sockets after down" "" "$(user_umbra run true && sockets)"

expect_match "mlx5's layout" '^1=fe80::[0-9a-f:]+ 3=10.0.3.1 ' \
	"$(gids mlx5_0 --adapter connectx-roce --wire 10.0.3.1)"

# A CI job's later steps have the variables, and a new daemon. Other commands open no socket.
mapfile -t variables < <(bash -c '"$@"; true' - "${as_user[@]}" "$umbra" env --plain --wire 10.0.3.1)
for step in ibv_devinfo "$umbra run true"; do
	kill_daemon
	# shellcheck disable=SC2086 # it has arguments
	"${as_user[@]}" env "${variables[@]}" $step >/dev/null
	expect_equal "sockets after '$step'" 10.0.3.1 "$(sockets)"
done
kill_daemon
expect_equal "sockets outside the job" "" "$(user_umbra run true && sockets)"

# A full table makes room for the wire's addresses, and for 127.0.0.1.
kill_daemon
printf 'address add 10.0.4.%d/32 dev net3\n' {1..40} | ip -batch -
table=$(gids umbra0 --wire 10.0.4.39 --wire 10.0.4.40)
expect_match "a full table" '^0=10.0.4.39 .* 30=10.0.4.40 31=127.0.0.1$' "$table"
