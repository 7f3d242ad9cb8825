#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: addressing.sh PROGRAM
#
# LIDs and GIDs between devices and hosts: the tests of PROGRAM, the ping-pongs, and their captures.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"
private_network "$@"
setup --nobody
program=$(stage "$1")
cd "$tmp"

# ping_pong OPTION SERVER...: between hosts 1 and 2. The client's `umbra run` gets OPTION.
ping_pong() {
	local port server

	port=$(free_port)
	user_umbra run --host 1 -- "${@:2}" -p "$port" -n 2 >server 2>&1 &
	server=$!
	wait_for_listener "$port" "$server"
	user_umbra run --host 2 ${1:+"$1"} -- "${@:2}" -p "$port" -n 2 127.0.0.1 >client 2>&1 ||
		fail "$2's client: $(<client)"
	wait "$server" || fail "$2's server: $(<server)"
}

# expect_frames FILE FIELD...: standard input has each different line of these fields, sorted.
expect_frames() {
	local field fields=()

	command -v tshark >/dev/null || skip "tshark is not installed"
	for field in "${@:2}" _ws.malformed; do
		fields+=(-e "${field/#./infiniband.}")
	done
	# Its guess at RPC over RDMA trips over any short send.
	tshark -r "$1" --disable-protocol rpcordma -T fields "${fields[@]}" >frames 2>errors ||
		fail "tshark: $(<errors)"
	diff -u - <(awk '{ $1 = $1; print }' frames | sort -u) >&2 || fail "the frames of $1 differ"
}

user_umbra up --adapter connectx-ib --hosts 2 --devices 2
user_umbra run -- "$program" 'ib_*'
user_umbra run --check=recv-buffer -- "$program" 'ib_*_room_*'
# The XRC ping-pong shares its domain through this file, and may leave it behind.
# shellcheck disable=SC2034 # for cleanup
[[ -e /tmp/xrc_domain ]] || leftovers=(/tmp/xrc_domain)
for transport in uc srq xsrq; do
	ping_pong "" "ibv_${transport}_pingpong"
done
ping_pong --capture=rc.pcap ibv_rc_pingpong --size 8 --sl 3
ping_pong --capture=ud.pcap ibv_ud_pingpong --size 8 --gid-idx 0
# Between the second devices. Nobody listens, so the REQ gets a REJ.
! user_umbra run --host 2 --capture cm.pcap -- rping -c -a 127.101.0.1 -C 1 >client 2>&1 ||
	fail "rping has found a server"
user_umbra down

user_umbra up --adapter connectx-roce --hosts 2 --devices 2
user_umbra run -- "$program" 'roce_*'
ping_pong --capture=v1.pcap ibv_rc_pingpong --size 8 --gid-idx 0 --ib-dev mlx5_1
user_umbra down

# A file has one header, of 24 bytes.
cat rc.pcap <(tail -qc +25 ud.pcap cm.pcap) >ib.pcap
expect_frames ib.pcap .lrh.{slid,dlid,sl,lnh,pktlen} .grh.paylen .bth.{opcode,p_key} frame.len \
	.mad.attributeid <<-END
	2 4 0 0x03 20 32 100 65535 82
	2 4 3 0x02 7 17 65535 30
	2 4 3 0x02 8 4 65535 34
	3 5 0 0x02 72 100 65535 290 0x0012
	4 2 0 0x03 20 32 100 65535 82
	4 2 3 0x02 7 17 65535 30
	4 2 3 0x02 8 4 65535 34
	5 3 0 0x02 72 100 65535 290 0x0010
END
expect_frames v1.pcap eth.{src,dst,type} .grh.paylen .bth.opcode <<-END
	02:00:7f:65:00:01 02:00:7f:65:00:02 0x8915 20 17
	02:00:7f:65:00:01 02:00:7f:65:00:02 0x8915 24 4
	02:00:7f:65:00:02 02:00:7f:65:00:01 0x8915 20 17
	02:00:7f:65:00:02 02:00:7f:65:00:01 0x8915 24 4
END
