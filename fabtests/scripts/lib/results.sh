# shellcheck shell=bash disable=SC2154 # common.sh sets top
# Results. Every test gives one line: "PASS name", "FAIL name: why" or "SKIP name: why".
# No other line starts with those words. Source common.sh first.
#
# Lines are read in the C locale: in UTF-8, bash takes the newline after an incomplete character
# as part of that character, which would hide the result on the next line.

# shellcheck source=fabtests/scripts/lib/skips.sh
. "$top/fabtests/scripts/lib/skips.sh"

print_totals=true

# check NAME COMMAND...: one test. COMMAND runs under `set -e`, command substitutions included, so
# a function may be a plain list of assertions. Bash ignores `set -e` inside a condition, so there
# the test fails without running.
check() {
	local - output status
	set +e
	(
		set -e
		false
		exit 0
	)
	status=$?
	if ((status == 0)); then
		echo "FAIL $1: check was called inside a condition, where set -e has no effect"
		return
	fi
	output=$(
		set -e
		shopt -s inherit_errexit
		exec > >(tr -d '\0') 2>&1
		"${@:2}"
	)
	status=$?
	if ((status == 0)); then
		echo "PASS $1"
	else
		echo "FAIL $1: $(describe_status "$status")"
		tail -n 40 <<<"$output" | sed 's/^/    /'
	fi
}

describe_status() {
	if (($1 == 124)); then
		echo "timed out"
	elif (($1 > 128)); then
		echo "ended by signal $(($1 - 128))"
	else
		echo "exit status $1"
	fi
}

# relay GROUP COMMAND...: passes on the results that COMMAND prints, named GROUP/name. It adds a
# failure if no test passed or failed, or if COMMAND ends badly for any reason but a failure that
# it reported.
relay() {
	local line pass_count=0 failure_count=0 status=0
	while LC_ALL=C IFS= read -r line || [[ -n $line ]]; do
		case $line in
		"PASS "*) pass_count=$((pass_count + 1)) ;;&
		"FAIL "*) failure_count=$((failure_count + 1)) ;;&
		"PASS "* | "FAIL "* | "SKIP "*) line="${line:0:5}$1/${line:5}" ;;
		esac
		printf '%s\n' "$line"
	done < <(MPIVERBS_TEST_GROUP=$1 "${@:2}" 2>&1)
	wait $! || status=$?
	if ((status >= 124 || (status != 0 && failure_count == 0))); then
		echo "FAIL $1: $(describe_status "$status")"
	elif ((pass_count + failure_count == 0)); then
		echo "FAIL $1: no test passed"
	fi
}

# summarise: copies its input, then repeats the failures and prints the totals. A skip that is not
# expected becomes a failure. The status is 0 only if a test passed and none failed.
summarise() {
	local line pass_count=0 skip_count=0 failures=()
	while LC_ALL=C IFS= read -r line || [[ -n $line ]]; do
		if [[ $line == "SKIP "* ]] && ! is_expected_skip "${line#SKIP }"; then
			line="FAIL ${line#SKIP } (a skip that ${expected_skips_file#"$top/"} does not allow)"
		fi
		printf '%s\n' "$line"
		case $line in
		"PASS "*) pass_count=$((pass_count + 1)) ;;
		"SKIP "*) skip_count=$((skip_count + 1)) ;;
		"FAIL "*) failures+=("${line#FAIL }") ;;
		esac
	done
	((pass_count + ${#failures[@]} > 0)) || failures+=("no test passed")
	if $print_totals; then
		((${#failures[@]} == 0)) || printf 'failed: %s\n' "${failures[@]}"
		((skip_count == 0)) || echo "$skip_count skipped, as expected"
		echo "$pass_count passed, ${#failures[@]} failed"
	fi
	((${#failures[@]} == 0))
}

# report_results GROUP COMMAND...: the last command of a script that runs either alone or inside a
# relay. Alone, it prints the totals and its status says whether the tests passed.
report_results() {
	if [[ -v MPIVERBS_TEST_GROUP ]]; then
		"${@:2}"
	else
		relay "$@" | summarise
	fi
}

# wait_for_processes PID...: fails if any of them does. `wait` returns only the status of the last.
wait_for_processes() {
	local pid status=0
	for pid; do
		wait "$pid" || status=$?
	done
	return "$status"
}

# run_concurrently FUNCTION...: for groups of tests that mostly wait.
run_concurrently() {
	local function_name pids=()
	for function_name; do
		"$function_name" &
		pids+=($!)
	done
	wait_for_processes "${pids[@]}"
}

# require_line PATTERN TEXT: some line of TEXT matches the extended regular expression.
require_line() {
	grep -qaE -- "$1" <<<"$2" && return
	echo "no line matches: $1" >&2
	return 1
}
