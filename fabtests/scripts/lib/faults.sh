# shellcheck shell=bash disable=SC2154 # launch.sh sets transport, and enter_scratch_folder sets scratch
# MPI jobs of two ranks over verbs, under limits and faults. Source stage.sh first.

# limit_memlock KIB: sets rank_wrapper. Without the capability, root pins as an ordinary user does.
limit_memlock() {
	rank_wrapper=(prlimit "--memlock=$(($1 << 10))")
	((EUID != 0)) || rank_wrapper+=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
}

# mpi_under_low_memlock MPI
mpi_under_low_memlock() {
	limit_memlock 8192
	mpi_check_job 600 "$1" 2 --promises --max-size 256M longest sleeping-receiver
}

# require_failure STATUS: the job ended by itself, and badly.
require_failure() {
	(($1 != 0 && $1 != 124)) || die "the job's status is $1"
}

# mpi_under_too_low_memlock MPI
mpi_under_too_low_memlock() {
	local output status=0
	limit_memlock 64
	output=$(one_sided=false expects_abort=true mpi_run 120 "$1" "$transport" 2 "${rank_wrapper[@]}" \
		"$(mpi_program "$1" mpi-check)" relay 2>&1) || status=$?
	echo "$output"
	require_failure "$status"
	require_line 'mpiverbs .*limit is 64 KiB.* needs .*ulimit -l' "$output"
}

# mpi_with_unlike_settings MPI SETTING...: only the second rank has them.
mpi_with_unlike_settings() {
	# shellcheck disable=SC2016 # the rank's shell expands these
	rank_wrapper=(sh -c '[ "${PMIX_RANK:-$PMI_RANK}" = 0 ] || export $0; exec "$@"' "${*:2}")
	mpi_check_job 120 "$1" 2 --max-size 256K sizes send-modes burst
}

# start_steady_job SECONDS MPI CASE: in the background, writing to ./log. It sets `job`.
start_steady_job() {
	rm -f stop
	: >log
	one_sided=false expects_abort=true mpi_run "$1" "$2" "$transport" 2 "$(mpi_program "$2" mpi-check)" \
		--steady "$PWD/stop" "$3" >>log 2>&1 &
	job=$!
}

finish_steady_job() {
	touch stop
	wait "$job"
	require_line '^mpi-check: 1 cases passed' "$(<log)"
}

# mpi_through_link_flaps MPI TIMEOUT COMMAND...: "COMMAND down" cuts every rail, and "COMMAND up"
# mends them. The job lives through a short outage. A long one ends it, with the reason.
mpi_through_link_flaps() {
	local status=0
	enter_scratch_folder
	FI_MPIVERBS_TIMEOUT=$2 start_steady_job 200 "$1" steady
	switch=("${@:3}")
	trap '"${switch[@]}" up; touch stop; wait "$job" || true; grep -av ^round log
		rm -rf "$scratch"' EXIT
	await has_rounds 2
	"${switch[@]}" down
	sleep 0.5
	"${switch[@]}" up
	await has_rounds $(($(rounds) + 3))
	"${switch[@]}" down
	wait "$job" || status=$?
	require_failure "$status"
	require_line 'mpiverbs .*peer .*not reached within FI_MPIVERBS_TIMEOUT through .*; check' \
		"$(tr -d '\0' <log)"
}

# mpi_send_during_outage MPI TIMEOUT COMMAND...: COMMAND is as above. The outage loses a message whose
# MPI_Send may have returned. The job must fail, and the receiver must not see the next message.
mpi_send_during_outage() {
	local status=0
	enter_scratch_folder
	FI_MPIVERBS_TIMEOUT=$2 start_steady_job 100 "$1" outage
	switch=("${@:3}")
	trap '"${switch[@]}" up; touch stop.down stop.up; wait "$job" || true; cat log
		rm -rf "$scratch"' EXIT
	await grep -qa '^ready for the outage' log
	"${switch[@]}" down
	touch stop.down
	await grep -qa 'not reached within FI_MPIVERBS_TIMEOUT' log
	"${switch[@]}" up
	touch stop.up
	wait "$job" || status=$?
	! grep -a 'arrived in place of' log || die "the receiver matched a later message"
	require_failure "$status"
}
