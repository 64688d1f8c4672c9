# shellcheck shell=bash
# Debian's packages: those that we install, and those that we only download and unpack.
# Source common.sh first.

declare -A packages=(
	[build]="gcc make libc6-dev autoconf automake libtool pkg-config libfabric-dev libibverbs-dev
		librdmacm-dev libhwloc-dev libnl-route-3-dev libcmocka-dev ibverbs-providers"
	[mpi]="openmpi-bin libopenmpi-dev python3"
	[rxe]="qemu-system-x86 busybox-static kmod cpio xz-utils iproute2 socat tcpdump ethtool"
	[test]="netbase libfabric-bin ibverbs-utils rdmacm-utils perftest hpcc binutils dpkg-dev procps python3
		iproute2"
	[tools]="man-db groff-base git strace"
	[packaging]="debhelper lintian fakeroot rpm clang-22 binutils-aarch64-linux-gnu
		libc6-dev-arm64-cross libgcc-12-dev-arm64-cross"
	[counts]=valgrind
	[sources]="dpkg-dev g++"
	[hpcc]=hpcc
	[netpipe]=netpipe-openmpi
	[lammps]="lammps lammps-examples"
	[openfoam]="openfoam openfoam-examples"
	[mpi4py]="python3-mpi4py python3-numpy python3-distutils"
	[fuzz]="clang-22 libclang-rt-22-dev llvm-22"
	[lint]="git bear clang-format-22 clang-tidy-22 shellcheck mypy"
)

is_installed() {
	[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# install_packages GROUP...: installs what is missing, and says so first.
install_packages() {
	local group package wanted=() missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
	for group; do
		for package in ${packages[$group]}; do
			[[ " ${wanted[*]} " != *" $package "* ]] || continue
			wanted+=("$package")
			is_installed "$package" || missing+=("$package")
		done
	done
	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian. Going on, in the hope that it has the equivalents of: ${wanted[*]}"
		return
	fi
	((${#missing[@]})) || return 0
	if ((EUID != 0)); then
		command -v sudo >/dev/null || die "there is no sudo. As root: apt-get install ${missing[*]}"
		apt=(sudo "${apt[@]}")
	fi
	echo "Installing these packages with apt-get: ${missing[*]}"
	quietly "${apt[@]}" update || echo "Some package lists could not be updated; going on."
	quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
		die "apt-get could not install the packages"
}

# print_release_sources deb|deb-src CODENAME: apt sources for another Debian release, on the mirrors
# that serve this system's release.
print_release_sources() {
	local type=$1 codename=$2 system_codename suffix mirror
	system_codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	for suffix in '' -security; do
		# shellcheck disable=SC2016 # apt-get expands it
		apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Component: main' \
			"Release: $system_codename$suffix" | sort -u | while read -r mirror; do
			echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
				"$mirror $codename$suffix main"
		done
	done
}

# private_apt DIRECTORY deb|deb-src [CODENAME]: fetches package lists of that type into DIRECTORY, from the
# system's mirrors, for the system's release or for CODENAME. `apt-get -c DIRECTORY/apt.conf` then uses
# them. Needs no root, and leaves /etc and /var alone.
private_apt() {
	local directory=$1 type=$2 codename=${3:-} file
	mkdir -p "$directory"/{sources,lists/partial,cache/archives/partial}
	if [[ $codename ]]; then
		print_release_sources "$type" "$codename" >"$directory/sources/$codename.list"
	else
		for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
			[[ -r $file ]] || continue
			sed -E "/^\s*deb-src\s/d; s/^\s*deb\s/$type /; s/^Types:.*/Types: $type/" "$file" \
				>"$directory/sources/${file##*/}"
		done
	fi
	cat >"$directory/apt.conf" <<-CONF
		Dir::Etc::SourceList "/dev/null";
		Dir::Etc::SourceParts "$directory/sources";
		Dir::State::Lists "$directory/lists";
		Dir::Cache "$directory/cache";
		APT::Sandbox::User "$(id -un)";
		#clear APT::Update::Post-Invoke;
		#clear APT::Update::Post-Invoke-Success;
	CONF
	# A third party's repository may have no sources; the download that follows is the real test.
	apt-get -c "$directory/apt.conf" -qq update || true
}

# unpack_source PACKAGE FOLDER: Debian's source package, patched, in a new FOLDER.
unpack_source() (
	enter_scratch_folder && private_apt "$PWD/apt" deb-src &&
		apt-get -c apt/apt.conf -qq source --download-only "$1" &&
		dpkg-source --no-copy -x ./*.dsc "$2"
)
