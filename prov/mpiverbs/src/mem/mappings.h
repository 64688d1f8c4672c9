/*
 * The process's mappings (VMAs), from /proc. Nothing here allocates memory, so the unmap monitor's
 * thread may call it.
 */
#ifndef MV_MEM_MAPPINGS_H
#define MV_MEM_MAPPINGS_H

#include "mem/ranges.h"

/* A cached buffer spans at most this many mappings. Each costs one ioctl on every hit. */
#define MV_SPAN_MAPPINGS_MAX 16

struct mv_mapping {
	struct mv_range range;
	bool private_anonymous;
	bool read_write;
};

struct mv_maps_reader {
	int descriptor;
	size_t offset, length; /* of the unread part and of all valid bytes in `buffer` */
	char buffer[2048];
};

/* Adjacent mappings: number `i` extends from bounds[i] to bounds[i + 1]. */
struct mv_mapping_span {
	size_t count;
	uintptr_t bounds[MV_SPAN_MAPPINGS_MAX + 1];
};

MV_INLINE struct mv_range mv_span_get_mapping(const struct mv_mapping_span *span, size_t index)
{
	return (struct mv_range){span->bounds[index], span->bounds[index + 1]};
}

bool mv_maps_open(struct mv_maps_reader *reader);
/* Reads the next mapping, in order of address. False after the last. */
bool mv_maps_read(struct mv_maps_reader *reader, struct mv_mapping *mapping);
void mv_maps_close(struct mv_maps_reader *reader);

/*
 * Finds the mappings that cover `range`. False unless all are private, anonymous and writable, and
 * fit in `span`. Every mapping at a lower address is read as well, and added to `mappings_read`.
 */
bool mv_mappings_find_span(struct mv_range range, struct mv_mapping_span *span,
			   size_t *mappings_read);

/* Whether the process has more than `count` mappings. */
bool mv_mappings_exceed(size_t count);

#endif
