/* Handles, ownership, and the arena from which rings come. */
#include <search.h>
#include <sys/mman.h>

#include "model.h"

#define PAGE 4096ul
#define RING_CLASSES 35

struct arena *arena;
int arena_descriptor;
static uint64_t arena_used = roundup(sizeof(struct arena), PAGE);
/* Rings are powers of two in size. A free one is all zeros, and costs no memory. */
static struct spare {
	struct ring *ring;
	struct spare *next;
} *spares[RING_CLASSES];

/* Handles are given in rotation, so a stale one finds nothing for a long time. */
static struct object *objects[MAX_HANDLES];
static uint32_t last_handle, live;

void arena_start(void)
{
	arena_descriptor = memfd_create("softhca", MFD_CLOEXEC);
	if (arena_descriptor < 0 || ftruncate(arena_descriptor, ARENA_SIZE))
		die("cannot make the arena: %m");
	arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, arena_descriptor, 0);
	if (arena == MAP_FAILED)
		die("cannot map the arena: %m");
	madvise(arena, ARENA_SIZE, MADV_DONTDUMP);
}

static unsigned log2_above(uint64_t number)
{
	return number <= 1 ? 0 : 64 - __builtin_clzl(number - 1);
}

static unsigned ring_class(uint32_t mask, size_t stride)
{
	return log2_above(MAX(PAGE, sizeof(struct ring) + (mask + 1ul) * stride));
}

struct ring *ring_create(uint32_t entries, size_t stride)
{
	uint32_t mask = (1ul << log2_above(entries)) - 1;
	unsigned class = ring_class(mask, stride);
	struct spare *spare = class < RING_CLASSES ? spares[class] : NULL;
	struct ring *ring = (struct ring *)((char *)arena + arena_used);

	if (spare) {
		ring = spare->ring;
		spares[class] = spare->next;
		free(spare);
	} else if (arena_used + (1ul << class) <= ARENA_SIZE) {
		arena_used += 1ul << class;
	} else {
		return NULL;
	}
	ring->mask = mask;
	ring->stride = stride;
	return ring;
}

void ring_destroy(struct ring *ring)
{
	struct spare *spare;
	unsigned class;

	if (!ring)
		return;
	class = ring_class(ring->mask, ring->stride);
	madvise(ring, 1ul << class, MADV_REMOVE);
	spare = allocate(sizeof(*spare));
	*spare = (struct spare){ring, spares[class]};
	spares[class] = spare;
}

uint64_t ring_offset(const struct ring *ring)
{
	return ring ? (const char *)ring - (const char *)arena : 0;
}

bool objects_exhausted(void)
{
	return live > MAX_HANDLES / 2;
}

static void count_object(const struct object *object, int sign)
{
	if (!object->client)
		return;
	count_level(object, COUNT_OBJECTS, sign);
	count_level(object, COUNT_CM_IDS, object->kind == KIND_CM_ID ? sign : 0);
	count_level(object, COUNT_QUEUE_BYTES, sign * (int64_t)object->queue_bytes);
}

void object_adopt(struct object *object, struct client *client)
{
	object->client = client;
	count_object(object, 1);
	LIST_INSERT_HEAD(&client->objects[object->kind], object, link);
}

void object_place(struct object *object, struct port *port)
{
	count_object(object, -1);
	object->port = port;
	count_object(object, 1);
}

void object_hold_ring(struct object *object, const struct ring *ring)
{
	uint64_t bytes = ring ? (ring->mask + 1ul) * ring->stride : 0;

	object->queue_bytes += bytes;
	count_level(object, COUNT_QUEUE_BYTES, bytes);
}

void *object_create(struct call_state *call, enum kind kind, size_t size)
{
	struct object *object = allocate(size);

	do
		last_handle = last_handle % (MAX_HANDLES - 1) + 1;
	while (objects[last_handle]);
	objects[last_handle] = object;
	live++;
	object->kind = kind;
	object->handle = last_handle;
	if (!call)
		return object;
	object_adopt(object, call->client);
	object->cookie = call->request->cookie;
	object->context = call->context;
	if (call->context)
		object_place(object, call->context->port);
	call->reply->handle = object->handle;
	return object;
}

void object_use(struct object *object, void *used)
{
	struct object **slot = object->uses;

	if (!used)
		return;
	while (*slot)
		slot++;
	*slot = used;
	(*slot)->users++;
}

void *object_at(uint32_t handle, enum kind kind)
{
	struct object *object = handle < MAX_HANDLES ? objects[handle] : NULL;

	return object && object->kind == kind ? object : NULL;
}

void *object_find(const struct call_state *call, uint32_t handle, enum kind kind)
{
	struct object *object = object_at(handle, kind);

	if (!object || object->client != call->client)
		return NULL;
	return !call->context || object->context == call->context ? object : NULL;
}

void object_destroy(struct object *object)
{
	if (object->finish)
		object->finish(object);
	if (object->context)
		events_move((struct channel *)object->context, object, NULL);
	for (size_t i = 0; i < MAX_USES && object->uses[i]; i++)
		if (!--object->uses[i]->users && !object->uses[i]->client)
			object_destroy(object->uses[i]);
	if (object->client)
		LIST_REMOVE(object, link);
	count_object(object, -1);
	objects[object->handle] = NULL;
	live--;
	free(object);
}

void objects_destroy(struct client *client, const struct object *context)
{
	struct object *object, *next;

	/* A listener takes its unread requests with it, so no next one can be relied on. */
	while (!context && (object = LIST_FIRST(&client->objects[KIND_CM_ID])))
		object_destroy(object);
	for (int kind = KIND_CM_CHANNEL; kind <= KIND_CONTEXT; kind++)
		for (object = LIST_FIRST(&client->objects[kind]); object; object = next) {
			next = LIST_NEXT(object, link);
			if (!context || object->context == context)
				object_destroy(object);
		}
}

int handle_destroy(struct call_state *call)
{
	static const char *const names[KINDS] = {[KIND_SRQ] = "an SRQ",
						 [KIND_CQ] = "a CQ",
						 [KIND_CHANNEL] = "a completion channel",
						 [KIND_PD] = "a PD",
						 [KIND_XRCD_HANDLE] = "an XRC domain"};
	uint32_t handle = call->request->handle;
	struct object *object = handle < MAX_HANDLES ? objects[handle] : NULL;

	if (!object || object->client != call->client)
		return EINVAL;
	if (object->users) {
		rule_broken(object, RULE_IN_USE, "%s is destroyed while it has %u users",
			    names[object->kind], object->users);
		return EBUSY;
	}
	if (object->kind == KIND_CONTEXT)
		objects_destroy(call->client, object);
	call->reply->number = object->events_reported;
	object_destroy(object);
	return 0;
}

static int compare_keys(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

void map_add(void **map, uint64_t *key)
{
	if (!tsearch(key, map, compare_keys))
		die("out of memory");
}

void map_remove(void **map, uint64_t *key)
{
	tdelete(key, map, compare_keys);
}

uint64_t *map_find(void *const *map, uint64_t key)
{
	uint64_t **found = tfind(&key, map, compare_keys);

	return found ? *found : NULL;
}
