# shellcheck shell=bash disable=SC2034,SC2154 # its variables are shared with compare
# The rows of the benchmark, the jobs that measure them, and what each peer can run. Sourced by
# compare. A job prints "result ROW BYTES COUNT FIGURE UNIT" for each point.

# A count of * is the program's default, and - means that the row has none.
row_table="\
row            job        count  default points (BYTES[:COUNT])
latency        two_sided  -      8 200 1K 5000 16K 64K 100003 256K 1M 4M
fresh          two_sided  -      64K 1M 4M
rate           two_sided  *      8 100 256
bandwidth      two_sided  *      1K 5000 16K 64K 100003 256K 1M 4M
two-way        two_sided  *      8 16K 256K 4M
posted         two_sided  *      8
unexpected     unexpected *      8
pending-receives two_sided *     8
pending-sends  unexpected *      8
cancel         two_sided  *      8
cancel-reverse two_sided  *      8
idle-receiver  unexpected *      1K:40960
idle-posting   unexpected *      1K:40960
send-first     unexpected *      4000:50000
send-first-self unexpected *     4000:50000
put            one_sided  -      8 64K
get            one_sided  -      8 64K
fetch-add      one_sided  -      8 4K
put-bandwidth  one_sided  *      8 64K 1M
get-bandwidth  one_sided  *      8 64K 1M
threads        threads    2      8:1 8:2
all-to-all     everyone   -      8 4K 256K
start-up       start_up   -      8
fi-latency     fabric     -      8 64K
fi-rate        fabric     -      8
fi-bandwidth   fabric     -      64K 1M
fi-put         fabric     -      8 64K
fi-get         fabric     -      8 64K
fi-fetch-add   fabric     -      8
fi-put-stream  fabric     -      1M
fi-get-stream  fabric     -      1M
instructions   count      1      8:1 8:32
netpipe        netpipe    -      8 64K 1M
hpcc           hpcc       -      0"

declare -A providers=([mpiverbs]=mpiverbs [mpiverbs-cm]=mpiverbs [ofi-shm]=shm [rxm]='verbs;ofi_rxm')

rows=()
declare -A row_jobs row_counts row_points
while read -r row job count points; do
	rows+=("$row")
	row_jobs[$row]=$job row_counts[$row]=$count row_points[$row]=$points
done <<<"${row_table#*$'\n'}"

# interfaces_of JOB: Debian's NetPIPE and hpcc are built for Debian's Open MPI. The fi-* rows
# use the libfabric that the chosen MPI does.
interfaces_of() {
	case $1 in
	netpipe | hpcc) echo openmpi ;;
	fabric) [[ $chosen_mpis == openmpi ]] && echo libfabric || echo libfabric2 ;;
	*) echo "$chosen_mpis" ;;
	esac
}

ranks_of() {
	[[ $1 == everyone || $1 == start_up ]] && echo "$ranks" || echo 2
}

# time_limit JOB: a peer's job may hang, and real CPUs need not wait as long as emulated ones.
time_limit() {
	local slack=10
	[[ $wanted_bed != native || $1 == count ]] || slack=4
	awk -v seconds="$seconds" -v slack="$slack" '{ print int((24 + NF) * slack + NF * 3 * seconds) }' \
		<<<"${job_points[$1]}"
}

# can_run JOB VIA TRANSPORT: Open MPI's one-sided path refuses ofi_rxm, Open MPI 4.1 does not take
# libfabric's shm, an MPI's own shared memory has no layer below MPI to count, and MPICH over UCX
# does not get through thousands of unexpected messages.
can_run() {
	case $1/$2/$3 in
	one_sided/openmpi*/rxm | */openmpi/ofi-shm | count/*/sm | fabric/*/ucx | fabric/*/sm) return 1 ;;
	unexpected/mpich5/ucx) return 1 ;;
	esac
}

# tunings JOB VIA COLUMN: other settings to try. The table takes a peer's best at each point.
tunings() {
	[[ $1 != start_up && $1 != count ]] || return 0
	case $bed/$2/$3 in
	native/*/ucx) echo UCX_TLS=posix,self ;;
	native/openmpi/sm) [[ $1 == one_sided ]] || echo OMPI_MCA_btl_vader_single_copy_mechanism=none ;;
	native/openmpi5/sm) [[ $1 == one_sided ]] || echo OMPI_MCA_smsc=^cma ;;
	native/mpich5/sm) echo MPIR_CVAR_CH4_CMA_ENABLE=1 ;;
	native/*/ofi-shm) echo FI_SHM_DISABLE_CMA=1 ;;
	*/ucx) echo UCX_RNDV_THRESH=256K ;;
	*/rxm) echo FI_OFI_RXM_SAR_LIMIT=16384 ;;
	esac
}

require_program() {
	command -v "$1" >/dev/null || die "$1 is missing: apt-get install $2, or choose other rows with -r"
}

# prepare_job JOB VIA: on this machine, before the bed starts.
prepare_job() {
	case $1 in
	netpipe) require_program NPopenmpi netpipe-openmpi ;;
	hpcc) require_program hpcc hpcc ;;
	fabric) [[ $2 == libfabric ]] || mpi_install openmpi5 ;;
	count) require_program valgrind valgrind && mpi_compile "$2" mpi-count ;;
	*) mpi_compile "$2" mpi-bench ;;
	esac
}

# launch SECONDS [NAME=VALUE...] PROGRAM [ARG...]: mpiverbs must use the links that the table claims.
launch() {
	local output
	if is_mpiverbs "$transport"; then
		carried_job "$1" "$via" "$job_ranks" "${extra[@]}" "${@:2}"
	else
		mpi_run "$1" "$via" "$transport" "$job_ranks" "${extra[@]}" "${@:2}"
	fi
}

# Each job takes a time limit and its points.

job_one_sided() {
	launch "$1" "$(mpi_program "$via" mpi-bench)" -t "$seconds" "${@:2}"
}

job_two_sided() {
	one_sided=false job_one_sided "$@"
}

job_threads() {
	local point
	for point in "${@:2}"; do
		threads=${point##*:} job_two_sided "$1" "$point" || return
	done
}

job_unexpected() {
	job_two_sided "$@"
}

job_everyone() {
	job_two_sided "$@"
}

job_start_up() {
	local point
	for point in "${@:2}"; do
		job_two_sided "$1" "$point" || return
	done
}

job_fabric() {
	local address=127.0.0.1 library=() tests=("${@:2}")
	tests=("${tests[@]/%fetch-add:8/fetch-add}")
	[[ $via == libfabric ]] || library=("LD_LIBRARY_PATH=$cache/openmpi5/lib")
	[[ $bed != rxe && $bed != hosts ]] ||
		address=$(getent hosts "$(node 1)" | awk '{ print $1; exit }')
	via=openmpi launch "$1" "${library[@]}" "$top/fabtests/benchmarks/perf-rank" \
		"$address:$((20000 + RANDOM % 10000))" "$build/util/mpiverbs-perf" --time "$seconds" \
		--provider "${providers[$transport]}" "${tests[@]#fi-}" |
		awk 'NF != 8 || $2 !~ /^[0-9]+$/ { print; next }
			{ print "result fi-" $1, $2, $3, $3 == 1 ? $6 " us" : $1 == "rate" ? $7 " kmsg/s" : $8 " MB/s" }'
}

# The first rank sleeps between polls. A long tick keeps the service thread from taking that
# for absence, and so from doing the work that is to be counted.
job_count() (
	points=("${@:2}")
	enter_scratch_folder &&
		one_sided=false launch "$1" FI_MPIVERBS_TICK_US=60000000 \
			"$top/fabtests/benchmarks/count/first-rank" "$scratch/callgrind" \
			"$(mpi_program "$via" mpi-count)" "${points[@]#*:}" &&
		python3 "$top/fabtests/benchmarks/count/callgrind.py" callgrind.*
)

job_netpipe() (
	enter_scratch_folder || exit
	for point in "${@:2}"; do
		size=${point#*:}
		one_sided=false launch "$1" NPopenmpi -l "$size" -u "$size" -p 0 -o times || exit
		awk -v size="$size" '$1 == size { print "result netpipe", size, 1, 8 * size / $2 / 2^20 * 1e6, "us" }' times
	done
)

job_hpcc() (
	enter_scratch_folder && hpcc_input 500 1 && one_sided=false launch "$1" hpcc &&
		grep -q '^Success=1$' hpccoutf.txt &&
		awk -F= '
			$1 == "RandomlyOrderedRingLatency_usec" { print "result hpcc-ring-latency 8 1", $2, "us" }
			$1 == "RandomlyOrderedRingBandwidth_GBytes" { print "result hpcc-ring-bandwidth 2000000 1", $2 * 1e3, "MB/s" }
			$1 == "MPIRandomAccess_GUPs" { print "result hpcc-random-access 8 1", $2 * 1e6, "kupdate/s" }
		' hpccoutf.txt
)
