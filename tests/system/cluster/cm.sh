#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: cm.sh PROGRAM ADAPTER
#
# Runs the program of cm.c on two hosts with two devices each, and looks at listeners from outside.

# shellcheck source=tests/support/lib.sh
. "$(dirname "$0")/../../support/lib.sh"

setup --nobody

has_listeners() {
	[[ $(user_umbra show cm | grep -c LISTEN) == "$1" ]]
}

user_umbra up --adapter "$2" --hosts 2 --devices 2
user_umbra run --host 2 true
"${in_fabric[@]}" "$(stage "$1")" "$2" "$umbra"

"${as_user[@]}" "$umbra" run --host 1 rping -s -a 0.0.0.0 -p 7174 &
"${as_user[@]}" "$umbra" run --host 2 rping -s -a 127.101.0.2 -p 7174 &
wait_until has_listeners 2
rows=$(user_umbra show cm --json)
expect_match "the wildcard listener" '"0\.0\.0\.0:7174".*"host": 1, "device": "-"' "$rows"
expect_match "the bound one" '"127\.101\.0\.2:7174".*"host": 2, "device": "[a-z0-9_]+1"' "$rows"

# listed HOST: the device's number and the address of each id that iproute2 finds there.
listed() {
	user_umbra run --host "$1" rdma resource show cm_id |
		sed -E 's,^(link|dev) [^ /]*([0-9])[ /].*src-addr ([^ ]*).*,\2=\3,' | xargs
}
expect_equal "the ids of host 1" "0=0.0.0.0:7174 1=0.0.0.0:7174" "$(listed 1)"
expect_equal "the ids of host 2" "1=127.101.0.2:7174" "$(listed 2)"
