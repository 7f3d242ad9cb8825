#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: diags.sh UMAD-TEST
#
# The stock infiniband-diags on InfiniBand fabrics, and then the test of the nodes that they use.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"

command -v ibnetdiscover >/dev/null || missing infiniband-diags
setup --nobody

# on HOST COMMAND...
on() {
	user_umbra run --host "$1" -- "${@:2}"
}

# counter NAME PERFQUERY-ARGUMENT...
counter() {
	on 1 perfquery "${@:2}" | sed -n "s/^$1:\.*//p"
}

# ibping waits a second after each ping, unless it floods.
pongs() {
	[[ $(on 1 ibping -f -c 1 -t 100 "$1") == *"1 received"* ]]
}

expect_equal "RoCE's nodes" "rdma_cm uverbs0" "$(user_umbra run --adapter connectx-roce ls /dev/infiniband | xargs)"
expect_equal "a lone host's description" "${HOSTNAME%%.*} mlx5_0" \
	"$(user_umbra run --adapter connectx-ib cat /sys/class/infiniband/mlx5_0/node_desc)"

user_umbra up --adapter connectx-ib --hosts 2 --devices 2
guid=$(on 2 ibstat -p mlx5_1)
expect_match "ibstat" 'Base lid: 5$' "$(on 2 ibstat mlx5_1)"
expect_match "ibaddr" '^GID fe80::.* LID start 0x5 end 0x5$' "$(on 2 ibaddr -C mlx5_1)"
expect_match "a GUID's path" 'LID start 0x5 ' "$(on 1 ibaddr -G "$guid")"
expect_match "sminfo" 'sm lid 1 .* state 3 SMINFO_MASTER' "$(on 2 sminfo)"
out=$(on 1 ibhosts)
expect_match "ibhosts" "^Ca.*: $guid ports 1 \"host2 mlx5_1\"" "$out"
expect_equal "adapters" 4 "$(wc -l <<<"$out")"
expect_match "ibswitches" 'ports 4 "Umbra switch" base port 0 lid 1 ' "$(on 2 ibswitches)"
expect_match "iblinkinfo" '^ +1 +4\[.* 4X .* Active/ +LinkUp\)==> +5 +1\[.*"host2 mlx5_1"' \
	"$(on 1 iblinkinfo)"
expect_match "ibtracert" '^\[4\] -> ca port .* lid 5-5 ' "$(on 1 ibtracert 2 5)"
expect_match "P_Keys" '0: 0xffff 0x8001 0x0001 0x8002 0x0002 0x0000 ' "$(on 1 smpquery pkeys 5)"
! on 1 ibportstate 1 4 disable &>/dev/null || fail "a Set has disabled a port"

"${as_user[@]}" "$umbra" run --host 2 ibping -S -C mlx5_1 &
server=$!
wait_until pongs 5
! pongs 4 || fail "a port without a server has answered a ping"

# Ten messages each way of 4,096 bytes, which are 1,024 words.
port=$(free_port)
"${as_user[@]}" "$umbra" run --host 2 ibv_rc_pingpong -p "$port" -n 10 >/dev/null &
wait_for_listener "$port" $!
on 1 ibv_rc_pingpong -p "$port" -n 10 host2 >/dev/null
wait $!
expect_equal "words sent" 10240 "$(counter PortXmitData 4 1)"
expect_equal "words on the other rail" 0 "$(counter PortXmitData 5 1)"
on 1 perfquery -R 4 1 0x1000
expect_equal "words since a reset" 0 "$(counter PortXmitData 4 1)"
expect_equal "a counter that was not selected" 10240 "$(counter PortRcvData 4 1)"
expect_equal "the extended counter" 10240 "$(counter PortXmitData -x 4 1)"
expect_equal "the switch's end" 10240 "$(counter PortRcvData 1 3)"

user_umbra fault port down host 2 dev mlx5_1 >/dev/null
expect_match "a link that is down" '^ +1 +4\[.* Down/ +Polling\)' "$(on 1 iblinkinfo)"
expect_equal "adapters that answer" 3 "$(on 1 ibhosts | wc -l)"
! pongs 5 || fail "a port that is down has answered a ping"
expect_equal "the times that it went down" 1 "$(counter LinkDownedCounter 1 4)"
user_umbra fault port up host 2 dev mlx5_1 >/dev/null
wait_until pongs 5

user_umbra fault partition host 1 host 2 >/dev/null
! pongs 5 || fail "a ping has crossed a partition"
user_umbra fault clear >/dev/null

user_umbra fault device remove host 2 dev mlx5_1 >/dev/null
wait_until has_ended "$server"
expect_equal "what a removal leaves" "abi_version umad0" "$(on 2 ls /sys/class/infiniband_mad | xargs)"
user_umbra fault device add host 2 dev mlx5_1 >/dev/null
expect_match "a device that is back" 'LID start 0x5 ' "$(on 2 ibaddr -C mlx5_1)"
user_umbra down

# More ports than a switch can have.
user_umbra up --adapter connectx-ib --hosts 150 --devices 2
out=$(on 150 ibnetdiscover -l)
expect_equal "adapters under leaves" 300 "$(grep -c '^Ca' <<<"$out")"
expect_equal "a spine and its leaves" 4 "$(grep -c '^Switch' <<<"$out")"
expect_equal "switches on a path" 3 "$(on 1 ibtracert 2 301 | grep -c 'switch port')"
on 1 "$(stage "$1")"
