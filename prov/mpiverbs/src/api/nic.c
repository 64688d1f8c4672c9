/* The nic attribute of an fi_info. libfabric copies, prints and frees it through our calls. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/hints.h"
#include "api/object.h"

#define ID_SIZE sizeof("0x12345678")

/* One allocation, with every string that the attributes point to. */
struct nic {
	struct fid_nic nic;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	struct mv_rail rail;
	char part[ID_SIZE], revision[ID_SIZE], vendor[ID_SIZE];
	char address[MV_CONTACT_TEXT_SIZE];
};

static int nic_close(struct fid *fid)
{
	free(mv_container_of(fid, struct nic, nic.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = mv_nic_create(&mv_container_of(fid, struct nic, nic.fid)->rail);
	return *copy ? 0 : -FI_ENOMEM;
}

/* It appends to the text of the rest of the fi_info, and keeps to that layout. */
static int nic_tostr(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = mv_container_of(fid, struct nic, nic.fid);
	char room[MV_PCI_TEXT_SIZE];
	const char *bus = mv_pci_text(&nic->rail.pci, room);

	mv_text_append(text, size,
		       "    nic:\n"
		       "        name: %s\n"
		       "        device_id: %s\n"
		       "        device_version: %s\n"
		       "        vendor_id: %s\n"
		       "        firmware: %s\n"
		       "        pci: %s\n"
		       "        address: %s\n"
		       "        mtu: %zu\n"
		       "        speed: %zu\n"
		       "        network_type: %s\n",
		       nic->device.name, nic->part, nic->revision, nic->vendor,
		       nic->device.firmware, bus ? bus : "none", nic->address, nic->link.mtu,
		       nic->link.speed, nic->link.network_type);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = mv_no_bind,
	.control = nic_control,
	.ops_open = mv_no_ops_open,
	.tostr = nic_tostr,
};

static void describe_device(struct nic *nic)
{
	snprintf(nic->part, sizeof(nic->part), "0x%04x", nic->rail.part);
	snprintf(nic->revision, sizeof(nic->revision), "%u", nic->rail.revision);
	snprintf(nic->vendor, sizeof(nic->vendor), "0x%04x", nic->rail.vendor);
	nic->device = (struct fi_device_attr){
		.name = nic->rail.device,
		.device_id = nic->part,
		.device_version = nic->revision,
		.vendor_id = nic->vendor,
		.firmware = nic->rail.firmware,
	};
}

/* MPICH crashes on a PCI address that hwloc does not find, as in a container that hides the bus. */
static void describe_bus(struct nic *nic)
{
	const struct mv_pci *pci = &nic->rail.pci;
	char path[64], bus[MV_PCI_TEXT_SIZE];
	bool visible;

	mv_pci_text(pci, bus);
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s", bus);
	visible = pci->known && !faccessat(AT_FDCWD, path, F_OK, 0);
	nic->bus.bus_type = visible ? FI_BUS_PCI : FI_BUS_UNSPEC;
	nic->bus.attr.pci = (struct fi_pci_attr){pci->domain, pci->bus, pci->device, pci->function};
}

static void describe_link(struct nic *nic)
{
	const struct mv_contact *contact = &nic->rail.contact;

	mv_contact_host_text(contact, nic->address);
	nic->link = (struct fi_link_attr){
		.address = nic->address,
		.mtu = mv_contact_mtu_bytes(contact),
		.speed = (size_t)nic->rail.megabits * 1000000,
		.state = FI_LINK_UP,
		.network_type = contact->infiniband ? "InfiniBand" : "Ethernet",
	};
}

struct fid_nic *mv_nic_create(const struct mv_rail *rail)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->rail = *rail;
	describe_device(nic);
	describe_bus(nic);
	describe_link(nic);
	nic->nic = (struct fid_nic){
		.fid = {.fclass = FI_CLASS_NIC, .ops = &nic_ops},
		.device_attr = &nic->device,
		.bus_attr = &nic->bus,
		.link_attr = &nic->link,
	};
	return &nic->nic;
}
