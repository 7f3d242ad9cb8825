#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: adapters.sh PROGRAM
#
# What each adapter profile reports, and how a user's file is read. PROGRAM is built from adapter.c.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"

private_network "$@"
sample=$(realpath "$(dirname "$0")/profile.txt")
setup --nobody
program=$(stage "$1")
sample=$(stage "$sample")

# reports REGEX...: each matches a line of `ibv_devinfo -v`, with one space between words.
reports() {
	local out line

	out=$(user_umbra run ibv_devinfo -v 2>&1 | tr -s '\t ' ' ')
	for line; do
		expect_match ibv_devinfo "^ ?$line" "$out"
	done
	! grep -Ei 'invalid|fail|warning' <<<"$out" || fail "ibv_devinfo complains"
}

# profile NAME INLINE DEVICE RATE FIRMWARE REGEX...
profile() {
	local sys=/sys/class/infiniband/$3

	user_umbra up --adapter "$1" >/dev/null
	reports "hca_id: $3" "fw_ver: $5" "${@:6}"
	expect_equal "the rate in sysfs" "$4" "$(user_umbra run cat "$sys/ports/1/rate")"
	if command -v rdma >/dev/null; then
		expect_match "rdma dev" "$3: node_type ca (protocol (ib|roce) )?fw $5 " "$(user_umbra run rdma dev)"
	fi
	EXPECTED_INLINE=$2 user_umbra run "$program" 'all_*'
}

# These values are in the sources that adapters/builtin.c names. A ConnectX's ids are Umbra's.
profile connectx-ib 828 mlx5_0 "200 Gb/sec (4X HDR)" 20.37.1700 'vendor_part_id: 30061' \
	'link_layer: InfiniBand' 'max_sge: 30' 'max_msg_sz: 0x40000000' 'gid_tbl_len: 8$'
expect_match "the doctor" "^ok +transfer" "$(user_umbra doctor)"
user_umbra down

profile connectx-roce 828 mlx5_0 "100 Gb/sec (2X HDR)" 22.36.1010 'vendor_id: 0x2756d' \
	'maximum available device memory: 131072B' 'GID\[ 2\]: .*RoCE v1' \
	'GID\[ 3\]: ::ffff:.*RoCE v2'
user_umbra down

profile rxe 512 rxe0 "2.5 Gb/sec (1X SDR)" 0.0.0 'max_cqe: 32767' 'max_srq_sge: 27' \
	'GID\[ 1\]: ::ffff:.*RoCE v2'
user_umbra down

profile e810 101 irdma0 "100 Gb/sec (4X EDR)" 1.74 'max_qp: 4092' 'atomic_cap: ATOMIC_NONE' \
	'max_srq: 0' 'active_mtu: 1024'
user_umbra run "$program" 'e810_*'
errors=$(user_umbra show errors)
expect_match "a missing feature" "the adapter profile e810 has no UC QPs" "$errors"
expect_match "a limit" "the limit is 101 in the adapter profile e810" "$errors"
expect_match "a rule of Linux's" "the adapter profile e810 refuses that" "$errors"

# What Umbra prints, it reads back as the same adapter.
user_umbra run ibv_devinfo -v >"$tmp/e810"
expect_equal "a profile from Umbra's own output" "$(user_umbra show adapters e810 --json)" \
	"$(user_umbra show adapters "$tmp/e810" --json 2>&1 | sed 's/From a file/Intel E810/')"
user_umbra down

cat >"$tmp/small.txt" <<EOF
like: connectx-roce
max_pd: 3
max_qp: 3
max_mcast_grp: 1
max_mcast_qp_attach: 1
max_msg_sz: 0x100000
keys: separate
EOF
user_umbra run --adapter "$tmp/small.txt" --devices 2 "$program" 'small_*'

# The second device is the active one, and Umbra reaches only half of its QPs.
profile "$sample" 220 mlx5_0 "40 Gb/sec (4X FDR10)" 16.35.3006 'vendor_part_id: 30061' \
	'board_id: MT_0000000010' 'max_qp: 131072' 'max_qp_wr: 8192' 'max_sge: 20' 'max_mw: 0' \
	'atomic_cap: ATOMIC_HCA' 'active_mtu: 2048' 'gid_tbl_len: 16' 'GID\[ 3\]: ::ffff:.*RoCE v2'
user_umbra down
read_as=$(user_umbra show adapters "$sample" --json 2>&1)
expect_match "the sample" '"keys": "separate", "lacks": \[ "uc", "rereg_mr", "srq_resize", "xrc", "atomic_write", "flush", "mw", "mw_type_2", "implicit_odp", "cq_moderation" \]' "$read_as"

# same_after COMMAND...: the sample means the same when it has gone through that filter.
same_after() {
	mkdir -p "$tmp/changed"
	"$@" <"$sample" >"$tmp/changed/profile.txt"
	expect_equal "the sample after $*" "$read_as" \
		"$(user_umbra show adapters "$tmp/changed/profile.txt" --json 2>&1)"
}

same_after sed 's/$/\r/'
same_after sed '1,3d; 4s/^/\xef\xbb\xbf/'
same_after expand
same_after sed '/^keys/d; 1i keys: separate'
same_after sed 's/\t/\xc2\xa0/g'
same_after iconv -f UTF-8 -t UTF-16

# answers STATUS REGEX SED-SCRIPT
answers() {
	local out status=0

	sed "$3" "$sample" >"$tmp/edited.txt"
	out=$(user_umbra run --adapter "$tmp/edited.txt" true 2>&1) || status=$?
	expect_equal "the status after $3" "$1" "$status"
	expect_match "the message after $3" "$2" "$out"
}

line=$(grep -n 'max_qp_wr:' "$sample" | cut -d: -f1)
answers 2 "edited.txt, line $line: max_qp_wr is '8,192', not a number" 's/\t8192$/ 8,192/'
answers 2 "line $line: max_qp_wr is '0', not a number above 0" "${line}s/8192/0/"
answers 2 "line $line: 'max_qp_wr 8192' is no line of" 's/max_qp_wr:/max_qp_wr/'
answers 0 "line $line: max_qp_rw is unknown" 's/max_qp_wr/max_qp_rw/'
answers 2 "line 5: transport is 'iWARP" 's/InfiniBand (0)/iWARP (1)/'
answers 2 "line 4: hca_id is '../0'" 's|mlx5_0|../0|'
answers 2 "line 4: the device has no port" 10q
answers 2 "it has no line hca_id" d
answers 0 "line 4: no limits are given" '/mlx5_1/Q'
