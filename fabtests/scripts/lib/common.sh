# shellcheck shell=bash
# Where things are, and the helpers that every script needs. Sourced, never run.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
build=${MPIVERBS_BUILD:-$top/build}
cache=${MPIVERBS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mpiverbs}
export MPIVERBS_BUILD=$build MPIVERBS_CACHE=$cache

die() {
	echo "${0##*/}: $*" >&2
	exit 2
}

# usage [STATUS]: the running script's opening comment is its manual.
usage() {
	sed -n '1d; /^#/!q; s/^# \?//p' "$0"
	exit "${1:-2}"
}

# require_choice WHAT VALUE CHOICE...
require_choice() {
	local choice
	for choice in "${@:3}"; do
		[[ $2 != "$choice" ]] || return 0
	done
	die "unknown $1 '$2': choose from ${*:3}"
}

# require_count WHAT VALUE
require_count() {
	[[ $2 =~ ^[1-9][0-9]*$ ]] || die "$1 must be a whole number above 0, not '$2'"
}

# has_memory GIBIBYTES: whether so much is free.
has_memory() {
	awk -v wanted="$1" '$1 == "MemAvailable:" { exit $2 < wanted * 2^20 }' /proc/meminfo
}

# bounded SECONDS COMMAND...: ends COMMAND and its children at the limit, with status 124.
# timeout(1) leaves the caller's process group, so an interrupt has to be handed on.
bounded() (
	timeout --kill-after=10 "$@" </dev/null &
	trap 'kill $! 2>/dev/null; wait; exit 130' INT TERM HUP
	wait $!
)

# errors_last COMMAND...: its output and then its errors, so that neither lands inside a line of the
# other. Null bytes are dropped.
errors_last() {
	local errors status=0
	{ errors=$({ "$@" | tr -d '\0' >&3; } 2>&1 | tr -d '\0') || status=$?; } 3>&1
	[[ -z $errors ]] || echo "$errors"
	return "$status"
}

# quietly COMMAND...: shows the end of the output, and only on failure.
quietly() {
	local output status=0
	output=$("$@" 2>&1) || status=$?
	((status == 0)) || tail -n 40 <<<"$output" >&2
	return "$status"
}

# enter_scratch_folder: it is removed when this shell or subshell ends. On rxe-pair it is under
# $OUT, the only place where each guest sees what the other writes.
enter_scratch_folder() {
	local parent=${TMPDIR:-/tmp}
	[[ ${MPIVERBS_BED:-} != rxe ]] || parent=$OUT
	scratch=$(mktemp -d -p "$parent") || return
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch" || return
}

# configure_tree FOLDER [CONFIGURE_OPTION...]: a folder that is configured already keeps its options.
configure_tree() (
	[[ -x $top/configure ]] || "$top/autogen.sh" || exit
	mkdir -p "$1" && cd "$1" || exit
	[[ -f Makefile ]] || "$top/configure" "${@:2}"
)

# build_tree FOLDER [CONFIGURE_OPTION...]
build_tree() {
	configure_tree "$@" && make -C "$1" -j"$(nproc)"
}
