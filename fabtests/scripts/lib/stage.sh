# shellcheck shell=bash
# What the stages of runtests share: the other libraries, and the tests that run on several beds.
# A stage is a script that prints results. Its one argument is the depth: default, ci or full.

set -euo pipefail
# shellcheck source=fabtests/scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=fabtests/scripts/lib/launch.sh
. "$top/fabtests/scripts/lib/launch.sh"
# shellcheck source=fabtests/scripts/lib/results.sh
. "$top/fabtests/scripts/lib/results.sh"

depth=${1:-default}
require_choice depth "$depth" default ci full
# shellcheck disable=SC2034 # Two stages share the build that has these flags.
memory_sanitizers='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all'
# What mpi_check_job starts each rank through.
rank_wrapper=()
chosen_mpis=(openmpi)
[[ $depth == default ]] || chosen_mpis=("${mpis[@]}")

# A stage that is run alone starts itself again, so that it has totals and an exit status.
if [[ ! -v MPIVERBS_TEST_GROUP && ! -v MPIVERBS_BED ]]; then
	for group_name in "${0##*/}" "tools/${0##*/}"; do
		[[ $0 -ef $top/fabtests/scripts/stages/$group_name || $0 -ef $top/fabtests/$group_name ]] ||
			continue
		report_results "$group_name" "$0" "$@"
		exit
	done
fi

compile_mpi_check() {
	local mpi
	for mpi in "${chosen_mpis[@]}"; do
		mpi_compile "$mpi" mpi-check
	done
}

cmocka_results() {
	CMOCKA_MESSAGE_OUTPUT=TAP bounded 120 "$1" 2>&1 | sed -uE '
		s/^(not )?ok [0-9]+ # SKIP (.*)/SKIP \2: the case skipped itself/
		s/^ok [0-9]+ - /PASS /
		s/^not ok [0-9]+ - /FAIL /
		/^(1\.\.[0-9]+|(# )?(not )?ok - .*)$/d'
}

# unit_tests TREE
unit_tests() {
	local program programs
	# shellcheck disable=SC2016 # make expands it
	read -ra programs < <(make -s --no-print-directory -C "$1" --eval 'list: ; @echo $(TESTS)' list)
	quietly make -C "$1" -j"$(nproc)" "${programs[@]}" || return
	for program in "${programs[@]}"; do
		relay "${program##*/}" cmocka_results "$1/$program"
	done
}

# functional_tests GROUP SECONDS [OPTION...]: the provider's own fi_* tests.
functional_tests() {
	local limit=$2 options=()
	[[ $depth != full ]] || limit=$((4 * limit)) options=(--full)
	relay "$1" bounded "$limit" env "${provider_settings[@]}" \
		"$build/fabtests/functional/mpiverbs-test" "${options[@]}" "${@:3}"
}

# Exports the setting under which programs load conda-forge's libfabric 2.
use_libfabric_2() {
	export LD_LIBRARY_PATH=$cache/openmpi5/lib
}

loads_libfabric_2() {
	require_line "libfabric\.so\.1 => $cache/openmpi5/" "$(ldd "$build/fabtests/functional/mpiverbs-test")"
	require_line '^libfabric: 2\.' "$(fi_info --version)"
}

# mpi_check_job SECONDS MPI RANKS [OPTION...]: Open MPI hooks memory calls; MPICH does not. With
# --one-sided, every rank must have used the provider's own RMA and atomics.
mpi_check_job() {
	local output key one_sided=false hooks=(--hooks)
	[[ $2 != mpich5 ]] || hooks=()
	[[ " $* " != *" --one-sided "* ]] || one_sided=true
	carried_job "$1" "$2" "$3" "${rank_wrapper[@]}" "$(mpi_program "$2" mpi-check)" \
		"${hooks[@]}" "${@:4}"
	require_line "mpi-check: [1-9][0-9]* cases passed on $3 ranks" "$output"
	$one_sided || return 0
	for key in reads writes; do
		require_statistic "$3" rma "$key" <<<"$output"
	done
	# Rank 0 holds the counters, and Open MPI may update its own with the CPU. MPICH sends these
	# accumulates as messages.
	[[ $2 == mpich5 ]] || (($(statistic rma atomics <<<"$output") >= $3 - 1))
}

# check_cm MPI NAME COMMAND...: a test in which the provider matches the messages. Open MPI lets it
# only under pml/cm, and MPICH always does.
check_cm() {
	local transport=mpiverbs-cm suffix=-cm
	[[ $1 != mpich5 ]] || suffix=''
	check "$1$suffix/$2" "${@:3}"
}

# check_default MPI NAME COMMAND...: a test over what mpiverbs-run selects.
check_default() {
	check "$1/$2" "${@:3}"
}

# check_both MPI NAME COMMAND...: over each of those two, where they differ.
check_both() {
	check_default "$@"
	[[ $1 == mpich5 ]] || check_cm "$@"
}

# await COMMAND...: for 90 seconds at most.
await() {
	local deadline=$((SECONDS + 90))
	until "$@"; do
		((SECONDS < deadline)) || die "gave up waiting for: $*"
		sleep 0.3
	done
}

# How many rounds the case "steady" has written to ./log.
rounds() {
	grep -ac '^round ' log || true
}

has_rounds() {
	(($(rounds) >= $1))
}

# suites BED SUITE...
suites() {
	relay suites "$top/fabtests/scripts/run-suite" -b "$@"
}

# fabtests BED SET...
fabtests() {
	local set
	for set in "${@:2}"; do
		relay "fabtests-$set" "$top/fabtests/scripts/run-fabtests" -b "$1" -s "$set"
	done
}
