# shellcheck shell=bash
# The one place that knows how to enter each test bed, and how to compile for and launch each MPI
# there over each transport. Source common.sh first.
#
# A script prepares on this machine, then runs its work through bed_run. That sets MPIVERBS_BED,
# from which mpi_run learns where it is.

# "hosts" is two real machines, named in MPIVERBS_HOSTS=A,B, that have this tree at the same path.
beds=(native rxe softhca softhca-tiny hosts)
# The system's Open MPI (4.1 in Debian 12), and conda-forge's two.
mpis=(openmpi openmpi5 mpich5)
# mpiverbs is what mpiverbs-run selects. mpiverbs-cm is the provider under Open MPI's pml/cm, and
# equals mpiverbs under MPICH. rxm is verbs;ofi_rxm, ofi-shm is libfabric's shm, sm is the MPI's own
# shared memory, and default is what the MPI chooses by itself.
transports=(mpiverbs mpiverbs-cm ucx rxm ofi-shm sm default)
declare -A program_folders=([mpi-check]=mpi [mpi-conformance]=mpi/conformance
	[mpi-bench]=benchmarks/mpi [mpi-count]=benchmarks/count)

# A caller of mpi_run may set these: whether pml/cm gets Open MPI's one-sided path too, and how many
# busy threads a rank has.
one_sided=true threads=1
# A caller of carried_job may set this to mpiverbs-cm.
transport=mpiverbs
# A caller that needs the standard error of a failing job sets this.
expects_abort=false

bed=${MPIVERBS_BED:-native}
# shellcheck disable=SC2034 # for the scripts that start programs without MPI
provider_settings=("FI_PROVIDER_PATH=$build/.libs" FI_PROVIDER=mpiverbs)

# pass_settings: adds the caller's FI_* and UCX_* variables to `settings`.
pass_settings() {
	local name
	for name in "${!FI_@}" "${!UCX_@}"; do
		settings+=("$name=${!name}")
	done
}

# bed_run BED SECONDS COMMAND...: MPIVERBS_MODEL may hold further options of softhca/run.
bed_run() {
	local settings=("MPIVERBS_BED=$1" "MPIVERBS_BUILD=$build" "MPIVERBS_CACHE=$cache")
	local options softhca
	read -ra options <<<"${MPIVERBS_MODEL:-}"
	softhca=("$top/fabtests/testbed/softhca/run" --nodes 2 --link roce "${options[@]}")
	require_choice bed "$1" "${beds[@]}"
	pass_settings
	case $1 in
	native | hosts) bounded "$2" env "${settings[@]}" "${@:3}" ;;
	rxe) "$top/fabtests/testbed/rxe-pair" -t "$2" -- env "${settings[@]}" "${@:3}" ;;
	softhca) bounded "$2" "${softhca[@]}" -- env "${settings[@]}" "${@:3}" ;;
	softhca-tiny) bounded "$2" "${softhca[@]}" --profile tiny -- env "${settings[@]}" "${@:3}" ;;
	esac
}

# mpi_tool MPI mpicc|mpiexec: prints its path.
mpi_tool() {
	if [[ $1 == openmpi ]]; then
		command -v "$2.openmpi" || command -v "$2" || die "there is no $2: install Open MPI"
	else
		echo "$cache/$1/bin/$2"
	fi
}

# mpi_install MPI: fetches one of conda-forge's, once.
mpi_install() {
	local wanted=(mpich=5)
	require_choice MPI "$1" "${mpis[@]}"
	[[ $1 != openmpi && ! -x $cache/$1/bin/mpiexec ]] || return 0
	[[ $1 == mpich5 ]] || wanted=(openmpi=5 libfabric=2 ucx)
	command -v micromamba >/dev/null || die "$1 comes from conda-forge: put micromamba on PATH"
	echo "Installing conda-forge's ${wanted[*]} in $cache/$1" >&2
	quietly micromamba create -y -p "$cache/$1" --override-channels -c conda-forge "${wanted[@]}"
}

# mpi_program MPI NAME: prints the path of a program that mpi_compile makes.
mpi_program() {
	echo "$build/mpi/$1/$2"
}

# mpi_compile MPI NAME
mpi_compile() {
	local program mpicc folder=$top/fabtests/${program_folders[$2]} flags=()
	mpi_install "$1" || return
	mpicc=$(mpi_tool "$1" mpicc) || return
	program=$(mpi_program "$1" "$2")
	[[ $1 == openmpi ]] || flags=("-Wl,-rpath,$cache/$1/lib")
	[[ -x $program && -z $(find "$folder" -newer "$program") ]] && return
	mkdir -p "${program%/*}"
	OMPI_CC=${CC:-gcc} MPICH_CC=${CC:-gcc} "$mpicc" -std=gnu23 -D_GNU_SOURCE -O2 -g -pthread \
		-Wall -Wextra "${flags[@]}" -o "$program" "$folder"/*.c -ldl
}

# is_crowded RANKS: whether they outnumber the cores, so that a waiting rank must yield.
is_crowded() {
	local cores=2
	[[ $bed == rxe ]] || cores=$(lscpu -p=core | grep -v '^#' | sort -u | wc -l)
	[[ $bed != hosts ]] || cores=$((2 * cores))
	(($1 * threads > cores))
}

# node NUMBER: its name on a bed of two machines.
node() {
	local names=node0,node1
	[[ $bed != hosts ]] || names=${MPIVERBS_HOSTS:-}
	[[ $names =~ ^([^,]+),([^,]+)$ ]] || die "the bed 'hosts' needs MPIVERBS_HOSTS=FIRST,SECOND"
	echo "${BASH_REMATCH[$1 + 1]}"
}

pair_slots() {
	local first second
	first=$(node 0) && second=$(node 1) &&
		echo "$first:$((($1 + 1) / 2)),$second:$(($1 > 1 ? $1 / 2 : 1))"
}

# is_mpiverbs TRANSPORT: whether the provider carries it.
is_mpiverbs() {
	[[ $1 == mpiverbs || $1 == mpiverbs-cm ]]
}

# The next three add to mpi_run's `settings` (for the ranks), `wrapper` and `launcher`.

# choose_transport TRANSPORT LAUNCHER_KIND: each but the default is forced, so that a job fails rather
# than use another. MPICH's NOLOCAL keeps its own shared memory from taking local traffic, and
# osc=rdma does the same for Open MPI's windows.
choose_transport() {
	local ofi=(OMPI_MCA_btl=self MPIR_CVAR_NOLOCAL=1)
	! $one_sided || ofi+=(OMPI_MCA_osc=rdma 'OMPI_MCA_btl=self,ofi')
	is_mpiverbs "$1" || ofi+=(OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi MPIR_CVAR_CH4_NETMOD=ofi)
	case $1 in
	mpiverbs)
		wrapper=("$build/util/mpiverbs-run" --launcher "$2")
		settings+=(MPIR_CVAR_NOLOCAL=1)
		;;
	mpiverbs-cm)
		wrapper=(env OMPI_MCA_pml=cm "$build/util/mpiverbs-run" --launcher "$2")
		settings+=("${ofi[@]}")
		;;
	ofi-shm)
		settings+=("${ofi[@]}" FI_PROVIDER=shm OMPI_MCA_{mtl,btl}_ofi_provider_include=shm
			"LD_PRELOAD=$build/fabtests/benchmarks/.libs/local-only.so")
		;;
	rxm)
		settings+=("${ofi[@]}" 'FI_PROVIDER=verbs;ofi_rxm' FI_UNIVERSE_SIZE=16)
		[[ $bed != rxe ]] || settings+=(FI_VERBS_IFACE=eth1)
		;;
	ucx)
		settings+=(OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_btl=self OMPI_MCA_pml_ucx_tls=any
			OMPI_MCA_pml_ucx_devices=any MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1)
		[[ $bed != native ]] || settings+=('UCX_TLS=sm,self')
		[[ $bed != rxe ]] || settings+=('UCX_TLS=rc_verbs,ud_verbs,self' UCX_NET_DEVICES=rxe0:1)
		;;
	sm) settings+=(OMPI_MCA_pml=ob1 'OMPI_MCA_btl=self,vader' OMPI_MCA_osc=^ucx) ;;
	default)
		# Only where it may send is chosen for it.
		[[ $bed != rxe ]] || settings+=(OMPI_MCA_btl_tcp_if_include=eth0 UCX_NET_DEVICES=eth0)
		[[ $bed == rxe || $bed == hosts ]] ||
			settings+=(OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo)
		;;
	esac
}

# launch_openmpi MPIEXEC RANKS BINDING: versions 4 and 5 each ignore the other's variables.
launch_openmpi() {
	local places=(--oversubscribe)
	launcher=(env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
	[[ $bed != rxe && $bed != hosts ]] || places=(-H "$(pair_slots "$2")") || return
	case $bed in
	rxe)
		launcher+=(OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_plm_rsh_agent=rsh
			PRTE_MCA_plm_ssh_agent=rsh PRTE_MCA_prte_if_include=eth0)
		;;
	hosts) ;;
	*) launcher+=(OMPI_MCA_oob_tcp_if_include=lo) ;;
	esac
	launcher+=("${wrapper[@]}" "$1" -n "$2" "${places[@]}" --bind-to "$3")
}

# launch_hydra MPIEXEC RANKS BINDING
launch_hydra() {
	launcher=("${wrapper[@]}" "$1" -n "$2")
	# Hydra's default is none, and with the flag it fails in MPI_Comm_spawn.
	[[ $3 == none ]] || launcher+=(-bind-to "$3")
	[[ $bed != rxe && $bed != hosts ]] || launcher+=(-hosts "$(pair_slots "$2")") || return
	case $bed in
	rxe) launcher+=(-launcher rsh -launcher-exec "$(command -v rsh)" -iface eth0) ;;
	hosts) ;;
	*) launcher+=(-launcher fork -iface lo -hosts 127.0.0.1) ;;
	esac
}

# mpi_run SECONDS MPI TRANSPORT RANKS [NAME=VALUE...] PROGRAM [ARG...]
# On a bed of two nodes the first half of the ranks is on the first. FI_* and UCX_* settings reach
# every rank.
mpi_run() {
	local mpiexec kind=openmpi binding=core wrapper=() launcher=() settings=()
	require_choice MPI "$2" "${mpis[@]}"
	require_choice transport "$3" "${transports[@]}"
	require_count "the number of ranks" "$4"
	mpiexec=$(mpi_tool "$2" mpiexec) || return
	pass_settings
	[[ $2 != mpich5 ]] || kind=hydra
	choose_transport "$3" "$kind"
	((threads == 1)) || binding=none
	if is_crowded "$4"; then
		settings+=(OMPI_MCA_mpi_yield_when_idle=1 MPIR_CVAR_POLLS_BEFORE_YIELD=1)
		binding=none
	fi
	"launch_$kind" "$mpiexec" "$4" "$binding" || return
	# When a rank aborts, hydra can drop what it last wrote, so its standard error bypasses hydra.
	if $expects_abort && [[ $kind == hydra && $bed != rxe && $bed != hosts ]]; then
		# shellcheck disable=SC2016 # the rank's shell expands these
		launcher+=(sh -c 'exec "$@" 2>>"/proc/$0/fd/2"' "$BASHPID")
	fi
	bounded "$1" "${launcher[@]}" env "${settings[@]}" "${@:5}"
}

# statistic PREFIX KEY <OUTPUT: how many ranks printed a line of statistics that starts with PREFIX
# and has KEY above 0. For example: statistic link=verbs packets_sent
statistic() {
	grep -oE "mpiverbs [^ ]+: $1( [^ ]+)* $2=[1-9]" | cut -d' ' -f2 | sort -u | wc -l
}

# require_statistic RANKS PREFIX KEY <OUTPUT: it is above 0 on every rank.
require_statistic() {
	local count
	count=$(statistic "$2" "$3") || true
	((count == $1)) && return
	echo "the statistics show $2 with $3 above 0 on $count of $1 ranks" >&2
	return 1
}

without_statistics() {
	grep -avE '^mpiverbs [^ ]+: (messages |rma |cache |link=)' || true
}

# require_carriage RANKS <OUTPUT: every rank sent and received over each of this bed's links.
require_carriage() {
	local output link unit
	output=$(cat)
	for link in $(bed_links "$1"); do
		[[ $link == verbs ]] && unit=packets || unit=records
		require_statistic "$1" "link=$link" "${unit}_sent" <<<"$output" &&
			require_statistic "$1" "link=$link" "${unit}_received" <<<"$output" || return
	done
}

# carried_job SECONDS MPI RANKS PROGRAM...: an MPI job over $transport, whose statistics must show
# that every rank used this bed's links. It leaves the job's output in `output`.
carried_job() {
	local status=0
	output=$(errors_last mpi_run "$1" "$2" "$transport" "$3" FI_MPIVERBS_STATS=1 "${@:4}") || status=$?
	if ((status != 0)); then
		without_statistics <<<"$output"
		return "$status"
	fi
	echo "$output"
	require_carriage "$3" <<<"$output"
}

# bed_links RANKS: prints the links that every rank of such a job must use on this bed.
bed_links() {
	if [[ ${FI_MPIVERBS_SHM:-} == 0 ]]; then
		echo verbs
	elif [[ $bed == native ]]; then
		echo shm
	elif (($1 >= 4)); then
		echo verbs shm
	else
		echo verbs
	fi
}

# hpcc_input MATRIX_ORDER GRID_ROWS: Debian's example input, for twice that many ranks.
hpcc_input() {
	sed -E "s/^[0-9]+( +Ns)$/$1\1/; s/^[0-9]+( +Ps)$/$2\1/" \
		/usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
}
