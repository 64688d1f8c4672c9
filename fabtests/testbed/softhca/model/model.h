/*
 * The model process: the kernel and the cards of every node, in one thread. It moves data with
 * process_vm_readv and process_vm_writev, so neither end has to be running.
 */
#ifndef SOFTHCA_MODEL_H
#define SOFTHCA_MODEL_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "../abi.h"

#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define MICROSECOND 1000ul
#define MILLISECOND 1000000ul
#define NEVER UINT64_MAX
#define ANY (-1)

/* Levels go up and down, and have a peak. */
#define EACH_COUNT(LEVEL, TOTAL)              \
	LEVEL(QPS, "qps")                     \
	LEVEL(RC, "qps.rc")                   \
	LEVEL(UD, "qps.ud")                   \
	LEVEL(XRC_SEND, "qps.xrc_send")       \
	LEVEL(XRC_RECV, "qps.xrc_recv")       \
	LEVEL(OBJECTS, "objects")             \
	LEVEL(CM_IDS, "cm_ids")               \
	LEVEL(LISTENERS, "listeners")         \
	LEVEL(QUEUE_BYTES, "queue_bytes")     \
	LEVEL(MRS, "mrs")                     \
	LEVEL(REGISTERED, "registered_bytes") \
	TOTAL(QPS_CREATED, "qps_created")     \
	TOTAL(REGISTRATIONS, "registrations") \
	TOTAL(CALLS, "calls")                 \
	TOTAL(POSTS, "posts")                 \
	TOTAL(SENDS, "posts.send")            \
	TOTAL(WRITES, "posts.write")          \
	TOTAL(READS, "posts.read")            \
	TOTAL(ATOMICS, "posts.atomic")        \
	TOTAL(INLINE, "posts.inline")         \
	TOTAL(DOORBELLS, "doorbells")         \
	TOTAL(CQES, "cqes")                   \
	TOTAL(CQ_EVENTS, "cq_events")         \
	TOTAL(RNR_NAKS, "rnr_naks")           \
	TOTAL(RETRIES, "retries")             \
	TOTAL(SA_QUERIES, "sa_queries")       \
	TOTAL(CONNECTS, "connects")           \
	TOTAL(FAULTS, "faults")               \
	TOTAL(BYTES, "bytes")

#define COUNT_ENUMERATOR(count, name) COUNT_##count,
enum count {
	EACH_COUNT(COUNT_ENUMERATOR, COUNT_ENUMERATOR) COUNT_BY_SL,
	COUNT_BY_CLASS = COUNT_BY_SL + 16,
	COUNT_BY_PKEY = COUNT_BY_CLASS + 256,
	COUNT_BY_VLAN = COUNT_BY_PKEY + COUNT(pkeys),
	COUNTS = COUNT_BY_VLAN + 1 + MAX_VLANS
};

struct port {
	struct port_info *info;
	unsigned node, rail;
	unsigned network; /* ports reach each other if this and their link layers agree */
	unsigned sl;	  /* what the subnet administrator answers */
	bool blackhole;	  /* it drops all traffic, but its state is still active */
	uint64_t delay;
	uint64_t sending_until, receiving_until;
	uint32_t last_qp_number, last_srq_number;
	void *qps, *srqs; /* maps by number */
};

/* Where packets go, and how they are marked. */
struct route {
	struct port *from, *to; /* `to` is NULL if nothing has the address */
	uint8_t sl, traffic_class, pkey_index, interface;
};

struct timer {
	uint64_t due;
	size_t place; /* 0 when not running */
	void (*expire)(struct timer *timer);
};

struct client {
	int socket, node;
	pid_t pid;
	uint64_t pinned;
	int64_t levels[COUNT_QPS_CREATED];
	LIST_HEAD(, object) objects[KINDS];
	LIST_ENTRY(client) link;
};

#define MAX_USES 4

struct object {
	enum kind kind;
	uint32_t handle;
	struct client *client;
	struct object *context;
	struct port *port;
	void *cookie;
	struct object *uses[MAX_USES];
	unsigned users;
	uint64_t queue_bytes;
	unsigned events_queued, events_reported;
	void (*finish)(struct object *object);
	LIST_ENTRY(object) link;
};

struct queued_event {
	struct object *subject;
	union event event;
	TAILQ_ENTRY(queued_event) link;
};

/* A context, a completion channel or a CM channel. It is readable while it holds an event. */
struct channel {
	struct object object;
	int descriptor;
	TAILQ_HEAD(, queued_event) events;
};

/* One call from a process. Handlers return an errno value. */
struct call_state {
	struct client *client;
	const struct request *request;
	struct reply *reply;
	struct object *context;
	int received, to_send; /* descriptors; the server closes the first */
};

/* main.c */
struct settings {
	uint64_t seed;
	unsigned speedup;
	bool allowed[RULES];
	char folder[sizeof(((struct sockaddr_un *)0)->sun_path)];
};
extern struct settings settings;
[[noreturn]] void die(const char *format, ...) PRINTF(1);
void *allocate(size_t size);
bool parse_number(const char *text, uint64_t limit, uint64_t *number);

/* server.c */
void server_start(void);
/* Returns the wait status of `command`. */
int server_run(pid_t command, int signals);
bool call_can_fail(const char *name);
void contexts_notify(const struct port *port, enum ibv_event_type type);

/* timer.c. Times are in nanoseconds. */
extern uint64_t now;
void clock_update(void);
void timer_set(struct timer *timer, uint64_t due);
void timer_stop(struct timer *timer);
/* Runs those that are due, and returns when the next one is. */
uint64_t timers_run(void);
/* A protocol's time-out, shortened by --speedup. */
uint64_t after_timeout(uint64_t span);
/* InfiniBand's code for a time. */
#define CODED_TIME(code) (4096ul << (code))

/* object.c */
extern struct arena *arena;
extern int arena_descriptor;
void arena_start(void);
/* Returns NULL if the arena is full. */
struct ring *ring_create(uint32_t entries, size_t stride);
void ring_destroy(struct ring *ring);
uint64_t ring_offset(const struct ring *ring);
bool objects_exhausted(void);
/* The object goes to the caller and its context. With no call it belongs to nobody. */
void *object_create(struct call_state *call, enum kind kind, size_t size);
void object_adopt(struct object *object, struct client *client);
void object_place(struct object *object, struct port *port);
/* Counts the ring against the object, for as long as that lasts. */
void object_hold_ring(struct object *object, const struct ring *ring);
void object_use(struct object *object, void *used);
void *object_at(uint32_t handle, enum kind kind);
/* Only one of the caller's, and of its context if it has one. */
void *object_find(const struct call_state *call, uint32_t handle, enum kind kind);
void object_destroy(struct object *object);
void objects_destroy(struct client *client, const struct object *context);
int handle_destroy(struct call_state *call);
/* Maps hold pointers to keys that lie inside their objects. */
void map_add(void **map, uint64_t *key);
void map_remove(void **map, uint64_t *key);
uint64_t *map_find(void *const *map, uint64_t key);

/* event.c */
int channel_create(struct call_state *call, enum kind kind);
void event_post(struct channel *channel, struct object *subject, const union event *event);
void event_post_async(struct object *subject, enum ibv_event_type type);
/* Moves a subject's unread events, or drops them if `to` is NULL. */
void events_move(struct channel *from, struct object *subject, struct channel *to);
int event_take(struct channel *channel, union event *event);
int handle_get_event(struct call_state *call);

/* port.c */
extern struct port ports[MAX_NODES][MAX_RAILS];
extern uint16_t vlans[1 + MAX_VLANS];
void ports_start(void);
/* A choice of ports: NODE:RAIL, where either may be `*`. */
struct place {
	int node, rail;
};
bool place_parse(const char *text, struct place *place);
bool place_holds(struct place place, const struct port *port);
/* The port after `port` (NULL: the first) in a place. */
struct port *place_next(struct place place, struct port *port);
#define EVERYWHERE ((struct place){ANY, ANY})
#define each_port(name, place)                                       \
	for (struct port * (name) = place_next(place, NULL); (name); \
	     (name) = place_next(place, name))
/* Applies KEY=VALUE. */
bool port_configure(struct port *port, const char *key, const char *value);
void node_make_sysfs(unsigned node);
/* These return an index, or -1. */
int port_find_ip(const struct port *port, in_addr_t ip);
int port_find_gid(const struct port *port, const union ibv_gid *gid);
int port_find_pkey(const struct port *port, uint16_t pkey);
bool ports_are_cabled(const struct port *a, const struct port *b);
int route_resolve(struct route *route, struct port *from, const struct ibv_ah_attr *address);
bool route_is_up(const struct route *route);
bool route_is_blackhole(const struct route *route);
bool pkeys_match(unsigned a, unsigned b);

/* count.c */
void count(const struct port *port, enum count what, int64_t change);
/* A level of the object's port and process. */
void count_level(const struct object *object, enum count what, int64_t change);
int64_t count_read(const struct port *port, enum count what);
void count_bytes(const struct route *route, const struct port *sender, uint64_t bytes);
/* `process` may be NULL. */
void counts_print(FILE *output, const struct client *process);
void rule_broken(const struct object *where, enum rule rule, const char *format, ...) PRINTF(3);
int rule_by_name(const char *name);
/* How often misuse was seen that --allow does not cover. */
uint64_t rules_unforgiven(void);

/* fault.c */
struct faults {
	double qp_errors, lost_cqes, port_flaps, route_failures, cm_losses;
	uint64_t flap_time, placement_delay, jitter;
	const char *failed_call;
};
extern struct faults faults;
uint64_t random_below(uint64_t limit);
/* Draws, and counts a hit against `port`. */
bool fault_strikes(double rate, const struct port *port);
/* Applies a list of faults, or says in `complaints` what is wrong with it. */
bool faults_apply(const char *list, pid_t caller, FILE *complaints);
void fault_note_post(struct port *port);
bool fault_fails_call(const struct client *client, const char *name);

/* cm_id.c */
int handle_create_cm_channel(struct call_state *call);
int handle_cm(struct call_state *call);
bool cm_call_can_fail(const char *name);

#endif
