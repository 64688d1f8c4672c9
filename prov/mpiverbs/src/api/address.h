/*
 * Addresses as the user holds them, and their conversion to and from names. The formats are
 * FI_ADDR_MPIVERBS, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOCKADDR_IB and FI_SOCKADDR, which is any
 * of the last three. The user's memory need not be aligned.
 */
#ifndef MV_API_ADDRESS_H
#define MV_API_ADDRESS_H

#include "link/name.h"

/* No address of any format is longer. */
#define MV_ADDRESS_SIZE_MAX FI_MPIVERBS_NAME_SIZE

/*
 * Bytes in one address, which is the step in an array of them. `address` is read for FI_SOCKADDR
 * only, and may be NULL otherwise. 0 for a format or family that we do not speak.
 */
size_t mv_address_size(uint32_t format, const void *address);

/*
 * Logs what is wrong with a bad address and gives -FI_EINVAL. The wildcard address and port 0
 * pass, since a source may have them.
 */
int mv_address_to_name(uint32_t format, const void *address, struct mv_name *name);

/* Copies at most `size` bytes, and returns the full size. */
size_t mv_address_from_name(uint32_t format, const struct mv_name *name, void *address,
			    size_t size);

/*
 * Looks up a host and a port, of which one may be NULL. `flags` are FI_SOURCE (no host then means
 * the wildcard address, otherwise loopback) and FI_NUMERICHOST. IPv4 is preferred where the format
 * leaves the choice. With no service, the node may be an FI_ADDR_STR of a socket address. Logs the
 * cause of a failure and gives -FI_ENODATA.
 */
int mv_address_resolve(const char *node, const char *service, uint64_t flags, uint32_t format,
		       struct mv_contact *contact);

/* The specific sockaddr format that holds `contact`. */
uint32_t mv_address_format(const struct mv_contact *contact);

/* The family of a specific sockaddr format; MV_FAMILY_NONE for any other. */
enum mv_family mv_address_family(uint32_t format);

#endif
