# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# Completion for umbra(1). The words come from the command's own help.

# _umbra_words COMMAND [SUBCOMMAND]: what may follow.
_umbra_words() {
	echo --help
	if (($# == 1)); then
		echo --version
		"$1" --help 2>/dev/null | sed -nE 's/^  ([a-z][a-z-]*) .*/\1/p'
	else
		"$1" "$2" --help 2>/dev/null | sed -nE "1s/^Usage: umbra [a-z-]+//p" |
			tr -cs '[:alpha:]-' '\n' | grep -E '^(--)?[a-z]'
	fi
}

_umbra() {
	local command=${1/#\~\//$HOME/} current=$2 subcommand=() first=2

	((COMP_CWORD == 1)) || subcommand=("${COMP_WORDS[1]}")
	[[ ${COMP_WORDS[2]-} != -- ]] || first=3

	if [[ ${subcommand[0]-} == run ]] && ((COMP_CWORD >= first)) &&
		[[ ${COMP_WORDS[first]} != -* ]]; then
		if declare -F _command_offset >/dev/null; then
			_command_offset "$first"
		elif ((COMP_CWORD == first)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$current")
		fi
	elif [[ ${subcommand[0]-} == add-plugin && $current != -* ]]; then
		COMPREPLY=()
	else
		compopt +o default 2>/dev/null
		mapfile -t COMPREPLY < <(
			compgen -W "$(_umbra_words "$command" "${subcommand[@]}")" -- "$current")
	fi
}

complete -o default -F _umbra umbra
