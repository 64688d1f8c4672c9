/* The FI_MPIVERBS_* settings. Each is defined once, in settings.c, and read once for a process. */
#ifndef MV_BASE_SETTINGS_H
#define MV_BASE_SETTINGS_H

#include "base/common.h"

#define MV_EAGER_LIMIT_MAX (256 * MV_KIB)
#define MV_AUTOMATIC SIZE_MAX
#define MV_UNSET (-1)
/* The bits of a pkey that name its partition. The top bit is set for a full member. */
#define MV_PARTITION_BITS 0x7fff

enum mv_transport {
	MV_TRANSPORT_AUTO,
	MV_TRANSPORT_RC,
	MV_TRANSPORT_XRC,
};

enum mv_switch {
	MV_SWITCH_AUTO,
	MV_SWITCH_ON,
	MV_SWITCH_OFF,
};

struct mv_settings {
	const char *rails;	  /* NULL: every usable port */
	size_t eager_limit;	  /* MV_AUTOMATIC: each link's own */
	size_t mr_cache;	  /* bytes that cached registrations may pin; 0: no cache */
	size_t unexpected_budget; /* bytes of credit that an endpoint grants at once */
	uint64_t tick;		  /* nanoseconds */
	uint64_t timeout;	  /* nanoseconds */
	enum mv_transport transport;
	enum mv_switch ring;
	int sl, dscp, vlan, pkey; /* each may be MV_UNSET */
	bool stats;
	bool shm;
};

/* Every setting at its default. */
struct mv_settings mv_settings_default(void);

/* Valid once mv_settings_read has returned 0. */
extern struct mv_settings mv_settings;

/* Declares the settings to libfabric. */
void mv_settings_define(void);

/* The first call parses the settings and says what is wrong with them: 0 or -FI_EINVAL. */
int mv_settings_read(void);

/* One row of the table, from which libfabric's help and the manual are made. */
struct mv_setting {
	const char *name;     /* after "FI_MPIVERBS_" */
	const char *unit;     /* of a bare number; "" for a setting that is no quantity */
	const char *fallback; /* the default, as it would be typed */
	const char *range;    /* what is valid, in words */
	const char *help;
	bool (*parse)(const struct mv_setting *setting, const char *text, void *field);
	size_t offset; /* in struct mv_settings */
	uint64_t least, most;
};

/* It ends with a row that has no name. */
extern const struct mv_setting mv_setting_table[];

/*
 * Stores `text`, or the default if that is NULL or blank. False if it is not valid. `settings` may
 * keep pointing into `text`.
 */
bool mv_setting_parse(const struct mv_setting *setting, const char *text,
		      struct mv_settings *settings);

/* Says, on one line, that FI_MPIVERBS_`name` cannot have the value that it has, and why. */
void mv_setting_refuse(const char *name, const char *reason);

#endif
