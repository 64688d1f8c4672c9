/* A user's buffer, and the only code that copies to or from one. */
#ifndef MV_PROTO_BUFFER_H
#define MV_PROTO_BUFFER_H

#include <string.h>
#include <sys/uio.h>

#include "base/copy.h"
#include "link/link.h"

#define MV_IOV_LIMIT 4

struct mv_buffer {
	size_t length;
	size_t count;
	struct iovec iov[MV_IOV_LIMIT];
};

MV_INLINE void mv_buffer_set(struct mv_buffer *buffer, const struct iovec *iov, size_t count,
			     size_t length)
{
	buffer->length = length;
	buffer->count = count;
	buffer->iov[0] = count ? iov[0] : (struct iovec){};
	for (size_t i = 1; i < count; i++)
		buffer->iov[i] = iov[i];
}

MV_INLINE bool mv_copy_needs_call(size_t length)
{
	return length - 8 > 8;
}

/* Unlike memcpy it takes NULL with no length, and the commonest small sizes need no call. */
MV_INLINE void mv_copy(void *to, const void *from, size_t length)
{
	if (!mv_copy_needs_call(length)) {
		memcpy(to, from, 8);
		memcpy((char *)to + length - 8, (const char *)from + length - 8, 8);
	} else if (length >= MV_COPY_LONG_MIN) {
		mv_copy_long(to, from, length);
	} else if (length) {
		memcpy(to, from, length);
	}
}

/* Copies `length` bytes between flat memory and the iovecs from `offset` on, as far as they go. */
MV_NOINLINE void mv_copy_vector(const struct iovec *iov, size_t count, size_t offset, void *flat,
				size_t length, bool into_vector);

/* Into a record that is reserved on `channel`. The bytes must be there. */
MV_INLINE void mv_gather(struct mv_channel *channel, void *to, const struct iovec *iov,
			 size_t count, size_t offset, size_t length)
{
	if (mv_unlikely(count != 1))
		mv_copy_vector(iov, count, offset, to, length, false);
	else if (length < MV_COPY_LONG_MIN)
		mv_copy(to, (const char *)iov->iov_base + offset, length);
	else
		mv_channel_fill(channel, to, (const char *)iov->iov_base + offset, length);
}

/* What lies past the buffer's end is dropped. */
MV_INLINE void mv_scatter(const struct mv_buffer *buffer, size_t offset, const void *from,
			  size_t length)
{
	if (mv_likely(buffer->count == 1 && offset + length <= buffer->length))
		mv_copy((char *)buffer->iov[0].iov_base + offset, from, length);
	else
		mv_copy_vector(buffer->iov, buffer->count, offset, (void *)from, length, true);
}

#endif
