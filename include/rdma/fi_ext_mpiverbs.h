/* What the mpiverbs provider adds to libfabric's interface. */
#ifndef FI_EXT_MPIVERBS_H
#define FI_EXT_MPIVERBS_H

#include <rdma/fabric.h>

/* fi_info.addr_format of the native endpoint name. The high bit marks it as a provider's own. */
#define FI_ADDR_MPIVERBS (0x80000000U | 0x6d76U)

/* Bytes in a native name. It is opaque: pass it on as fi_getname gave it. */
#define FI_MPIVERBS_NAME_SIZE 64

/* fi_ep_attr.protocol */
#define FI_PROTO_MPIVERBS (0x80000000U | 0x6d76U)

/* What one endpoint has done since it was opened. Later versions add fields at the end only. */
struct fi_mpiverbs_statistics {
	uint64_t sent;	     /* messages */
	uint64_t rendezvous; /* of those, the ones whose data waited for the receiver */
	uint64_t received;   /* messages */
	uint64_t unexpected; /* of those, the ones that came before their receive */
	/*
	 * Long payloads that the transport got with the sender's key. Over verbs that is an RDMA
	 * read. Over shared memory it may be a copy through the ring, so this does not count
	 * zero-copy.
	 */
	uint64_t fetched;
	uint64_t copied;      /* long payloads that the sender copied into records on request */
	uint64_t reads;	      /* RMA reads that we started */
	uint64_t writes;      /* RMA writes that we started */
	uint64_t rdma;	      /* of both, the ones that needed nothing of the peer's CPU */
	uint64_t atomics;     /* that we started */
	uint64_t shm_peers;   /* peers in contact now, over shared memory */
	uint64_t verbs_peers; /* and over RDMA */
};

/* The name for fi_open_ops on an endpoint, which gives the struct below. */
#define FI_MPIVERBS_OPS_STATISTICS "mpiverbs statistics"

struct fi_mpiverbs_ops_statistics {
	size_t size;
	/* Fills `size` bytes, with 0 in fields that the provider lacks. Safe from any thread. */
	int (*read)(struct fid_ep *ep, struct fi_mpiverbs_statistics *statistics, size_t size);
};

#endif
