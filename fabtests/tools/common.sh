# shellcheck shell=bash
# What the tests of the tools share. `tools` is the folder of the programs under test.
# shellcheck source=fabtests/scripts/lib/stage.sh
. "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib/stage.sh"

tools=$build/util
# The tools must find the provider with no help.
unset FI_PROVIDER FI_PROVIDER_PATH

# expect STATUS COMMAND...: leaves what it printed on both streams in `output`.
expect() {
	local status=0
	output=$("${@:2}" 2>&1) || status=$?
	echo "$output"
	((status == $1)) && return
	echo "the status was $status, not $1: ${*:2}" >&2
	return 1
}

# says STATUS PATTERN COMMAND...
says() {
	local output
	expect "$1" "${@:3}"
	require_line "$2" "$output"
}

# holds EXPRESSION [ARG...] <JSON_LINES: in Python, of the list `rows` and the list `args`.
holds() {
	python3 -c 'import json, sys
rows, args = [json.loads(line) for line in sys.stdin.buffer], sys.argv[2:]
sys.exit(None if eval(f"({sys.argv[1]})") else f"not true: {sys.argv[1]}\nof {rows}")' "$@"
}

# job MPI RANKS ARG...: an MPI job on this bed, with nothing but mpiverbs-run to choose its path.
job() {
	local kind=openmpi wrapper=("$tools/mpiverbs-run") launcher=()
	[[ $1 != mpich5 ]] || kind=hydra
	"launch_$kind" "$(mpi_tool "$1" mpiexec)" "$2" none || return
	bounded 200 "${launcher[@]}" "${@:3}"
}

# runs_a_job MPI: messages and one-sided calls, which the statistics must show.
runs_a_job() {
	local output
	FI_MPIVERBS_STATS=1 MPIR_CVAR_NOLOCAL=1 expect 0 job "$1" 2 "$(mpi_program "$1" mpi-check)" \
		--one-sided --updates 8 --max-size 64K sizes put-get counter
	require_line 'mpi-check: 3 cases passed on 2 ranks' "$output"
	require_carriage 2 <<<"$output"
	require_line '^mpiverbs [^ ]+: rma .*writes=[1-9]' "$output"
}

# examples PAGE: the commands of a manual page, with an empty line after each example.
examples() {
	sed -n '/^\.EX$/,/^\.EE$/{ /^\.EX$/d; s/^\.EE$//; s/\\-/-/g; p }' "$1"
}

# examples_run PAGE: as written. Those that name node1 are left to rxe-pair, where ssh is its rsh.
examples_run() {
	local example count=0
	enter_scratch_folder
	printf '#!/bin/sh\nexec %q --max-size 4K sizes\n' "$(mpi_program openmpi mpi-check)" >program
	cat >ssh <<-SSH
		#!/bin/bash
		exec rsh "\$1" "PATH=${tools@Q}:\\\$PATH; \${*:2}"
	SSH
	chmod +x program ssh
	export PATH=$PWD:$tools:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
		OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1
	while IFS= read -rd '' example; do
		[[ $example == *node1* && $bed == rxe || $example != *node1* && $bed != rxe ]] || continue
		bounded 300 bash -exc "$example; wait"
		count=$((count + 1))
	done < <(examples "$1" | awk -v RS= '{ printf "%s%c", $0, 0 }')
	((count > 0))
}
