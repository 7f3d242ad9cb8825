#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: hosts.sh NAMES-PROGRAM
#
# A host's name and addresses as programs see them, and `umbra ssh`.

# shellcheck source=tests/system/netdev/network.sh
. "$(dirname "$0")/../netdev/network.sh"

# A user namespace of our own has no user but root.
if setpriv --reuid=nobody true 2>/dev/null; then
	setup --nobody
else
	setup
fi
ip link set lo up
export SHELL=/bin/sh

# on HOST COMMAND...: its output on one line.
on() {
	user_umbra run --host "$1" -- "${@:2}" | xargs
}

# refused STATUS REGEX ARGUMENT...
refused() {
	local out status=0

	out=$(user_umbra "${@:3}" 2>&1) || status=$?
	expect_equal "the status of '${*:3}'" "$1" "$status"
	expect_match "the message of '${*:3}'" "$2" "$out"
}

boot_id=/proc/sys/kernel/random/boot_id

expect_equal "hosts, with no fabric" "[]" "$(user_umbra show hosts --json)"
expect_equal "a lone host's name" "$(uname -n)" "$(on 1 uname -n)"
expect_equal "a lone host's row" "1 $(uname -n) 127.0.0.1" \
	"$(user_umbra run "$umbra" show hosts | tail -n +2 | xargs)"
expect_equal "a lone host's launchers" "" "$(user_umbra run env | grep -E '^(HYDRA|OMPI)_' || true)"

user_umbra up --hosts 3 --devices 2
expect_match "the last host" \
	'"name": "host3", "addresses": \[ "127.100.0.3", "127.101.0.3" \]' "$(user_umbra show hosts --json)"
expect_match "its row" '^ +3 +host3 +127.100.0.3,127.101.0.3$' "$(user_umbra show hosts)"

expect_equal "the first host's name" host1 "$(user_umbra run uname -n)"
expect_equal "its name in /proc" host3 "$(on 3 cat /proc/sys/kernel/hostname)"
expect_equal "an exported name" host2 "$(HOSTNAME=machine on 2 printenv HOSTNAME)"
expect_equal "a name's address" "127.100.0.3 host3" "$(on 2 getent hosts host3)"
expect_equal "an address's name" "127.101.0.1 host1" "$(on 2 getent hosts 127.101.0.1)"
for name in host4 host0 host02 host2x; do
	expect_equal "the address of $name" "" "$(on 2 getent -s files hosts $name)"
done
expect_equal "the first host's boot" "$(<$boot_id)" "$(on 1 cat $boot_id)"
expect_equal "a host's boot, twice" "$(on 2 cat $boot_id)" "$(on 2 cat $boot_id)"
expect_equal "different boots and host ids" 6 "$(for host in 1 2 3; do
	user_umbra run --host $host sh -c "cat $boot_id; hostid"
done | grep -E '^[0-9a-f]{8}(-[0-9a-f-]{27})?$' | sort -u | wc -l)"
user_umbra run --host 2 "$(stage "$1")"

# As Open MPI, MPICH and people call ssh.
# shellcheck disable=SC2016 # for the shell on the host
expect_equal "words that a shell joins" "host2 a  b" \
	"$(user_umbra ssh -x -o BatchMode=yes -p 22 me@host2 -q echo '$(uname -n)' '"a  b"')"
expect_equal "one word, and an address" host3 \
	"$("${as_user[@]}" "$umbra-ssh" 127.101.0.3 uname -n)"
expect_equal "from host to host" "host3 $UMBRA_DIR/sys/hosts/3/sys" \
	"$(on 2 "$umbra" ssh host3 'uname -n; printenv SYSFS_PATH')"
expect_equal "localhost" host2 "$(on 2 "$umbra" ssh localhost uname -n)"
expect_equal "no command" host2 "$(user_umbra ssh host2 <<<'uname -n')"
expect_equal "no input" "" "$(user_umbra ssh -n host2 cat <<<input)"
expect_equal "no login shell" host2 "$(SHELL=/usr/sbin/nologin user_umbra ssh host2 uname -n)"
refused 7 '^out$' ssh host2 'echo out; exit 7'
refused 255 "no host 'host4'" ssh host4 true
refused 2 "'-L' has no meaning" ssh -L 80:host3:80 host2 true
refused 2 'no host given' ssh -x
UMBRA_OWN_PORTS=yes refused 2 'use on or off' run true

# As in Linux, localhost is no device's address. libfabric would give it to its peers.
cm_listens() {
	[[ $(user_umbra show cm) == *" LISTEN "* ]]
}
"${as_user[@]}" "$umbra" run --host 2 rping -s -a 127.0.0.1 -C 1 >/dev/null 2>&1 &
wait_until cm_listens
expect_match "the device of localhost" '"device": "-"' "$(user_umbra show cm --json)"
with_rping_status user_umbra run --host 2 rping -c -a 127.0.0.1 -C 1
wait $! || true

listens_at() {
	[[ $(ss -Htln "src $1") ]]
}

# Two servers on the wildcard address, and on one port.
servers=()
for host in 2 3; do
	UMBRA_OWN_PORTS=on "${as_user[@]}" "$umbra" run --host $host \
		ibv_rc_pingpong -g 0 -n 1 >/dev/null &
	servers+=($!)
	wait_until listens_at 127.100.0.$host:18515
done
for host in 3 2; do
	expect_match "the peer" "remote address: .* GID ::ffff:127.100.0.$host\$" \
		"$(user_umbra run ibv_rc_pingpong -g 0 -n 1 host$host)"
	wait "${servers[host - 2]}"
done
