/* Which processes form one job, and the keyed hash with which they prove it to each other. */
#ifndef MV_LINK_JOB_H
#define MV_LINK_JOB_H

#include "base/common.h"

/* SipHash-2-4, with `key` as the first half of its key and zeros as the second. */
uint64_t mv_compute_mac(uint64_t key, const void *bytes, size_t size);

/*
 * Equal for one user's processes that have the same `auth_digest`, or with 0 there, the same job ID
 * from their launcher. 0 if there is neither. The key is never sent or shown.
 */
uint64_t mv_job_derive_key(uint64_t auth_digest);

#endif
