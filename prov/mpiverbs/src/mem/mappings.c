/* Reads the list of mappings, whose lines are "START-END MODE OFFSET DEVICE INODE NAME". */
#include "mem/mappings.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* /proc/self lists nothing once the main thread has exited. */
#define MAPS "/proc/thread-self/maps"
/* Holds every field up to the start of NAME. */
#define LINE_PREFIX_SIZE 128

bool mv_maps_open(struct mv_maps_reader *reader)
{
	reader->offset = reader->length = 0;
	reader->descriptor = open(MAPS, O_RDONLY | O_CLOEXEC);
	return reader->descriptor >= 0;
}

void mv_maps_close(struct mv_maps_reader *reader)
{
	close(reader->descriptor);
}

static bool refill_buffer(struct mv_maps_reader *reader)
{
	ssize_t length = read(reader->descriptor, reader->buffer, sizeof(reader->buffer));

	reader->offset = 0;
	reader->length = length > 0 ? length : 0;
	return length > 0;
}

/* Consumes one line, and stores as much of it as fits. */
static bool read_line_prefix(struct mv_maps_reader *reader, char line[static LINE_PREFIX_SIZE])
{
	size_t length = 0;

	while (reader->offset < reader->length || refill_buffer(reader)) {
		char byte = reader->buffer[reader->offset++];

		if (byte == '\n') {
			line[length] = '\0';
			return true;
		}
		if (length < LINE_PREFIX_SIZE - 1)
			line[length++] = byte;
	}
	return false;
}

bool mv_maps_read(struct mv_maps_reader *reader, struct mv_mapping *mapping)
{
	char line[LINE_PREFIX_SIZE], mode[5];
	uintmax_t inode;

	if (!read_line_prefix(reader, line))
		return false;
	/* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them */
	if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %ju", &mapping->range.start,
		   &mapping->range.end, mode, &inode) != 4)
		return false;
	/* [vdso], [vvar] and [vsyscall] have no inode either. */
	mapping->private_anonymous = mode[3] == 'p' && !inode && !strstr(line, " [v");
	mapping->read_write = mode[0] == 'r' && mode[1] == 'w';
	return true;
}

bool mv_mappings_find_span(struct mv_range range, struct mv_mapping_span *span,
			   size_t *mappings_read)
{
	struct mv_maps_reader reader;
	struct mv_mapping mapping;
	uintptr_t covered_end = range.start;

	if (!mv_maps_open(&reader))
		return false;
	span->count = 0;
	while (covered_end < range.end && mv_maps_read(&reader, &mapping)) {
		++*mappings_read;
		if (mapping.range.end <= covered_end)
			continue;
		if (mapping.range.start > covered_end || !mapping.private_anonymous ||
		    !mapping.read_write || span->count == MV_SPAN_MAPPINGS_MAX)
			break;
		if (!span->count)
			span->bounds[0] = mapping.range.start;
		span->bounds[++span->count] = covered_end = mapping.range.end;
	}
	mv_maps_close(&reader);
	return covered_end >= range.end;
}

bool mv_mappings_exceed(size_t count)
{
	struct mv_maps_reader reader;
	char line[LINE_PREFIX_SIZE];
	size_t line_count = 0;

	if (!mv_maps_open(&reader))
		return false;
	while (line_count <= count && read_line_prefix(&reader, line))
		line_count++;
	mv_maps_close(&reader);
	return line_count > count;
}
