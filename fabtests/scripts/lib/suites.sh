# shellcheck shell=bash disable=SC2154 # run-suite sets transport, limit and pattern
# The outside suites of run-suite: how each is prepared, run and judged.

mpich_suite=$cache/mpich-tests mpi4py_suite=$cache/mpi4py-tests

# The suite is built where it stays, and is marked last, so an interrupted build starts again.
configure_mpich_suite() (
	rm -rf "$mpich_suite" && enter_scratch_folder && unpack_source mpich "$scratch/source" &&
		mv source/test/mpi "$mpich_suite" && cd "$mpich_suite" &&
		./configure --with-mpi="$cache/mpich5" --disable-{maintainer-mode,fortran,cxx,romio,shared} \
			CFLAGS=-O1 "LDFLAGS=-Wl,-rpath,$cache/mpich5/lib" &&
		make -C dtpools && make -C util && touch configured
)

# prepare_mpich FOLDER
prepare_mpich() {
	local -x MPICH_CC=gcc
	install_packages sources
	mpi_install mpich5
	if [[ ! -e $mpich_suite/configured ]]; then
		echo "Building MPICH's tests from Debian's source package in $mpich_suite" >&2
		quietly configure_mpich_suite || die "MPICH's tests could not be configured"
	fi
	quietly nice make -j"$(nproc)" -C "$mpich_suite/$1" || die "MPICH's tests could not be built"
}

unpack_mpi4py_suite() (
	enter_scratch_folder && unpack_source mpi4py "$scratch/source" && mkdir -p "$cache" &&
		mv -T source/test "$mpi4py_suite"
)

prepare_mpi4py() {
	install_packages sources mpi4py
	mpi_install openmpi5
	[[ -d $mpi4py_suite ]] || quietly unpack_mpi4py_suite || die "mpi4py's tests could not be fetched"
}

# suite_job MPI RANKS PROGRAM...: over $transport. Its statistics must show that the provider was
# there; a suite's test need not send anything.
suite_job() {
	local output status=0
	output=$(errors_last mpi_run "$limit" "$1" "$transport" "$2" FI_MPIVERBS_STATS=1 "${@:3}") ||
		status=$?
	without_statistics <<<"$output"
	((status == 0)) || return "$status"
	! is_mpiverbs "$transport" || require_line 'mpiverbs [^ ]+: messages sent=' "$output"
}

# check_against_default NAME COMMAND...: a failure is ours unless the default transport's is of the
# same kind: a time-out there does not excuse a crash here. Any kind will do for a test that its
# authors expect to fail.
check_against_default() {
	local result default_result verdict same
	result=$(check "$@")
	verdict=${result%%$'\n'*}
	same=$verdict$'\n'
	[[ $1 != *xfail=* ]] || same=FAIL
	if [[ $verdict == FAIL* && $transport != default ]]; then
		default_result=$(transport=default check "$@")
		[[ $default_result$'\n' != "$same"* ]] ||
			result="SKIP ${verdict#FAIL }; it fails over the MPI's default transport too"
	fi
	echo "$result"
}

# mpich_test PROGRAM RANKS [KEY=VALUE...]: a line of a test list.
mpich_test() {
	local word output status=0 variables=() words=() limit=$limit
	for word in "${@:3}"; do
		case $word in
		arg=*) words+=("${word#*=}") ;;
		env=*) variables+=("${word#*=}") ;;
		xfail=*) limit=$((limit < 15 ? limit : 15)) ;; # MPICH's authors expect it to fail, and it may hang
		esac
	done
	output=$(suite_job mpich5 "$2" "${variables[@]}" "./$1" "${words[@]}") || status=$?
	echo "$output"
	((status == 0)) || return "$status"
	require_line '^ No Errors$' "$output"
}

# mpich_tests FOLDER
mpich_tests() {
	local line words
	cd "$mpich_suite/$1" || return
	while read -r line; do
		read -ra words <<<"$line"
		if [[ $line =~ \ mem=([0-9]+) ]] && ! has_memory $((BASH_REMATCH[1] + 1)); then
			echo "SKIP $line: it needs more free memory"
		else
			check_against_default "$line" mpich_test "${words[@]}"
		fi
	done < <(grep '^[a-z]' testlist | grep -E -- "$pattern")
}

# Debian's mpi4py is for Debian's Python and Open MPI 4, whose binary interface version 5 keeps.
# Under pml/cm its shared windows need osc/sm.
mpi4py_job() {
	local output status=0 choices=("LD_PRELOAD=$cache/openmpi5/lib/libmpi.so.40")
	[[ $transport != mpiverbs-cm ]] || choices+=('OMPI_MCA_osc=rdma,sm')
	enter_scratch_folder
	output=$(suite_job openmpi5 4 "${choices[@]}" "TMPDIR=$scratch" /usr/bin/python3 -B \
		"$mpi4py_suite/runtests.py" --no-builddir --failfast --include "^$1\$") || status=$?
	echo "$output"
	((status == 0)) || return "$status"
	require_line 'Ran [1-9][0-9]* tests? in ' "$output"
}

mpi4py_tests() {
	local name
	for name in $(basename -s .py "$mpi4py_suite"/test_*.py | grep -E -- "$pattern"); do
		check_against_default "$name" mpi4py_job "$name"
	done
}

# application RANKS PROGRAM...: two-sided, over $transport, and over each of this bed's links.
application() {
	if is_mpiverbs "$transport"; then
		one_sided=false carried_job "$limit" openmpi "$@"
	else
		one_sided=false suite_job openmpi "$@"
	fi
}

hpcc_job() {
	enter_scratch_folder
	if [[ $bed == native ]]; then hpcc_input 500 2; else hpcc_input 200 2; fi
	application 4 hpcc
	require_line '^Success=1$' "$(cat hpccoutf.txt)"
}

netpipe_job() {
	local output
	enter_scratch_folder
	output=$(application 2 NPopenmpi -i -n 3 -u $((4 << 20)) -o results)
	echo "$output"
	require_line ' 3145729 bytes .* Integrity check passed' "$output"
	[[ $output != *"check failed"* ]]
}

melt() {
	application 4 lmp -log "$transport.log" -in /usr/share/lammps/examples/melt/in.melt >&2
	sed -n '/^Step/,/^Loop/{/^Loop/!p}' "$transport.log"
}

lammps_job() {
	enter_scratch_folder
	melt >ours
	transport=default melt >reference
	require_line '^ *250 .* -2\.2812174 ' "$(cat ours)"
	diff reference ours
}

cavity() {
	cp -r case "$1"
	application 4 "WM_PROJECT_DIR=$WM_PROJECT_DIR" icoFoam -parallel -case "$PWD/$1"
}

openfoam_job() {
	local -x WM_PROJECT_DIR=/usr/share/openfoam
	enter_scratch_folder
	cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity case
	find case -name '*.gz' -exec gunzip {} +
	sed -i 's/^writePrecision.*/writePrecision 17;/' case/system/controlDict
	cat >case/system/decomposeParDict <<-'DICTIONARY'
		FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
		numberOfSubdomains 4;
		method simple;
		coeffs { n (2 2 1); }
	DICTIONARY
	blockMesh -case case
	decomposePar -case case
	cavity ours
	transport=default cavity reference
	test -s ours/processor3/0.5/U
	diff -r reference ours
}
