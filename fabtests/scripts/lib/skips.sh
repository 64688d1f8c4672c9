# shellcheck shell=bash disable=SC2154 # common.sh sets top
# Decides whether a skip is expected. Sourced by results.sh.

expected_skips_file=$top/fabtests/test_configs/expected-skips
huge_pages_file=/sys/kernel/mm/transparent_hugepage/enabled

can_open_userfaultfd() {
	local syscall_number user_mode_only=1
	syscall_number=$(cpp -P -include sys/syscall.h <<<SYS_userfaultfd | tail -n 1)
	perl -e "exit(syscall($syscall_number, $user_mode_only) < 0)"
}

can_ptrace_parent() {
	local scope_file=/proc/sys/kernel/yama/ptrace_scope
	[[ ! -r $scope_file ]] || (($(<"$scope_file") < (EUID == 0 ? 3 : 2)))
}

# is_condition_true CONDITION: each asks the machine and never the provider, so that a capability
# which the provider loses cannot excuse its own test.
is_condition_true() {
	case $1 in
	always) true ;;
	non-root) ((EUID != 0)) ;;
	# The tests need 10 GiB. Free memory changes between their measurement and this one.
	low-memory) ! has_memory 12 ;;
	low-descriptor-limit) (($(ulimit -Hn) < 16384)) ;;
	low-memlock-limit) ! prlimit --memlock=$((8 << 20)) true 2>/dev/null ;;
	no-namespaces) ! unshare --mount --pid --fork true 2>/dev/null ;;
	no-ptrace) ! can_ptrace_parent ;;
	no-userfaultfd) ! can_open_userfaultfd ;;
	no-huge-pages) ! has_memory 2 || ! grep -qsE '\[(always|madvise)\]' "$huge_pages_file" ;;
	no-io-accounting) [[ ! -r /proc/self/io ]] ;;
	no-git-checkout) [[ ! -e $top/.git ]] ;;
	rdma-device) compgen -G '/sys/class/infiniband/*' >/dev/null ;;
	*) die "unknown condition '$1' in $expected_skips_file" ;;
	esac
}

# is_expected_skip 'NAME: REASON'
is_expected_skip() {
	local line condition reason
	while IFS= read -r line; do
		# shellcheck disable=SC2053 # The list holds patterns.
		case $line in
		'' | '#'*) ;;
		$'\t'*) [[ $1 == ${line#$'\t'}": "$reason ]] && is_condition_true "$condition" && return ;;
		*) condition=${line%%: *} reason=${line#*: } ;;
		esac
	done <"$expected_skips_file"
	return 1
}
