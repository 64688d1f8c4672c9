#include "proto/buffer.h"

void mv_copy_vector(const struct iovec *iov, size_t count, size_t offset, void *flat, size_t length,
		    bool into_vector)
{
	for (; count && length; iov++, count--) {
		size_t part;
		char *place;

		if (offset >= iov->iov_len) {
			offset -= iov->iov_len;
			continue;
		}
		place = (char *)iov->iov_base + offset;
		part = mv_min(length, iov->iov_len - offset);
		memcpy(into_vector ? place : flat, into_vector ? flat : place, part);
		flat = (char *)flat + part;
		length -= part;
		offset = 0;
	}
}
