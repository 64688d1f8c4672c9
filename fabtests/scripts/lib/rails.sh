# shellcheck shell=bash disable=SC2034 # its variables are for those who source it
# Rewires, shapes and watches the rails of rxe-pair, from node0.
# Rail N is the device rxeN on the interface ethN+1.

# on_both SCRIPT: runs it on each guest, with N set to 1 on node0 and to 2 on node1.
on_both() {
	rsh node1 "set -e; N=2; $1" &
	N=1 bash -ec "$1" && wait $!
}

# shape MEGABITS...: the rate of each rail, in both directions. The queue is too long to drop.
shape() {
	local rate number=0 script=''
	for rate; do
		script+="tc qdisc replace dev eth$((++number)) root tbf rate ${rate}mbit burst 32k limit 16m;"
	done
	on_both "$script"
}

# bytes_on RAIL: what node0 has sent and received there.
bytes_on() {
	local folder=/sys/class/net/eth$(($1 + 1))/statistics
	echo $(($(<"$folder/tx_bytes") + $(<"$folder/rx_bytes")))
}

# rewire [IP_COMMAND...]: puts the rails of both guests back as they were at boot, without their
# addresses, then runs the commands of ip(8). In those, N stands for the guest's number.
rewire() {
	local link commands=()
	for link in eth1 eth2; do
		commands+=("address flush dev $link scope global" "link set $link mtu 4400 up")
	done
	on_both "tc qdisc del dev eth1 root 2>/dev/null || true
		tc qdisc del dev eth2 root 2>/dev/null || true
		ip link delete group $vlan_group 2>/dev/null || true
		printf '%s\n' ${commands[*]@Q} ${*@Q} | sed s/N/\$N/g | ip -batch -"
}
vlan_group=7
separate_subnets=('address add 198.51.100.N/24 dev eth1' 'address add 203.0.113.N/24 dev eth2')

# vlan INTERFACE ID ADDRESS [OPTION...]: prints commands for rewire.
vlan() {
	echo "link add link $1 name $1.$2 group $vlan_group up type vlan id $2 ${*:4}"
	echo "address add $3 dev $1.$2"
}
