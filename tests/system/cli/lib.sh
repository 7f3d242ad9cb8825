# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# Additions to support/lib.sh for the tests of the command and of the daemon's life.

# shellcheck source=tests/support/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../support/lib.sh"

# expect_failure STATUS REGEX COMMAND...: it says why on standard error, and prints nothing else.
expect_failure() {
	local status=0 output

	output=$("${@:3}" 2>"$tmp/stderr") || status=$?
	expect_equal "status of '${*:3}'" "$1" "$status"
	expect_match "message of '${*:3}'" "$2" "$(<"$tmp/stderr")"
	expect_equal "output of '${*:3}'" "" "$output"
}

# daemon_of DIRECTORY: prints its PID.
daemon_of() {
	cat "$1/lock"
}

daemon_pid() {
	daemon_of "$UMBRA_DIR"
}

# is_gone PID: an orphan stays a zombie where PID 1 reaps nothing.
is_gone() {
	! grep -Eqs '^State:\s+[^ZX[:space:]]' "/proc/$1/status"
}

# copy_product DIRECTORY: the build tree's parts, as an installation that has been moved.
copy_product() {
	mkdir "$1"
	(cd "$UMBRA_BUILD" && cp -a --parents bin libexec "$UMBRA_LIBDIR" "$1")
	chmod -R a+rX "$1"
}
