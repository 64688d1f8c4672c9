/*
 * The table of settings, and the parsing of their values. libfabric hands every value over as a
 * string, because its own conversions take "64k" for 64 and "010" for 8.
 */
#include "base/settings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdma/fi_errno.h>

#include "base/log.h"

#define BLANKS " \t\r\n"
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)

struct mv_settings mv_settings;

/* A list of units ends with a NULL name, and that row has the scale of a bare number. */
struct unit {
	const char *name;
	uint64_t scale;
};

/* A number is digits / divisor. */
struct number {
	uint64_t digits, divisor;
};

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, BLANKS);
}

static bool is_word(const char *text, const char *word)
{
	size_t length = strlen(word);

	return !strncasecmp(text, word, length) && !*skip_blanks(text + length);
}

static bool is_on(const char *text)
{
	return is_word(text, "1") || is_word(text, "on") || is_word(text, "yes") ||
	       is_word(text, "y") || is_word(text, "true");
}

static bool is_off(const char *text)
{
	return is_word(text, "0") || is_word(text, "off") || is_word(text, "no") ||
	       is_word(text, "n") || is_word(text, "false");
}

/* Appends the digits at *text to the number. False if there are none, or too many. */
static bool scan_digits(const char **text, unsigned base, uint64_t *number, uint64_t *divisor)
{
	static const char digits[] = "0123456789abcdef";
	const char *start = *text, *digit;

	for (; (digit = memchr(digits, tolower((unsigned char)**text), base)); ++*text) {
		if (ckd_mul(number, *number, base) || ckd_add(number, *number, digit - digits) ||
		    (divisor && ckd_mul(divisor, *divisor, base)))
			return false;
	}
	return *text != start;
}

/* strtod would follow the program's locale, and take signs, exponents and "nan". */
static bool scan_number(const char **text, struct number *number)
{
	*number = (struct number){0, 1};
	if (!strncasecmp(*text, "0x", 2)) {
		*text += 2;
		return scan_digits(text, 16, &number->digits, NULL);
	}
	/* Some mean octal by a leading zero, and some do not. */
	if (**text == '0' && isdigit((unsigned char)(*text)[1]))
		return false;
	if (**text != '.' && !scan_digits(text, 10, &number->digits, NULL))
		return false;
	if (**text != '.')
		return true;
	++*text;
	return scan_digits(text, 10, &number->digits, &number->divisor);
}

static bool parse_quantity(const struct mv_setting *setting, const char *text,
			   const struct unit *unit, uint64_t *value)
{
	struct number number;
	unsigned __int128 scaled;

	if (!scan_number(&text, &number))
		return false;
	text = skip_blanks(text);
	while (unit->name && !is_word(text, unit->name))
		unit++;
	/* There are no parts of a byte, so "1.000" may be a thousand. */
	if ((!unit->name && *text) || (unit->scale == 1 && number.divisor > 1))
		return false;
	scaled = (unsigned __int128)number.digits * unit->scale / number.divisor;
	if (scaled < setting->least || scaled > setting->most)
		return false;
	*value = (uint64_t)scaled;
	return true;
}

static bool parse_size(const struct mv_setting *setting, const char *text, void *field)
{
	static const struct unit units[] = {
		{"b", 1},	{"k", MV_KIB},	 {"kb", MV_KIB}, {"kib", MV_KIB}, {"m", MV_MIB},
		{"mb", MV_MIB}, {"mib", MV_MIB}, {"g", GIB},	 {"gb", GIB},	  {"gib", GIB},
		{"t", TIB},	{"tb", TIB},	 {"tib", TIB},	 {NULL, 1},
	};
	uint64_t size = MV_AUTOMATIC;

	if (!is_word(text, "auto") && !parse_quantity(setting, text, units, &size))
		return false;
	*(size_t *)field = size;
	return true;
}

static bool parse_exact_size(const struct mv_setting *setting, const char *text, void *field)
{
	return !is_word(text, "auto") && parse_size(setting, text, field);
}

static bool parse_size_or_switch(const struct mv_setting *setting, const char *text, void *field)
{
	if (!is_on(text) && !is_off(text))
		return parse_size(setting, text, field);
	*(size_t *)field = is_on(text) ? MV_AUTOMATIC : 0;
	return true;
}

static bool parse_time(const struct mv_setting *setting, const char *text, uint64_t bare,
		       uint64_t *time)
{
	const struct unit units[] = {
		{"us", MV_MICROSECOND}, {"ms", MV_MILLISECOND},	 {"s", MV_SECOND},
		{"sec", MV_SECOND},	{"min", 60 * MV_SECOND}, {"h", 3600 * MV_SECOND},
		{NULL, bare},
	};

	return parse_quantity(setting, text, units, time);
}

static bool parse_microseconds(const struct mv_setting *setting, const char *text, void *field)
{
	return parse_time(setting, text, MV_MICROSECOND, field);
}

static bool parse_seconds(const struct mv_setting *setting, const char *text, void *field)
{
	return parse_time(setting, text, MV_SECOND, field);
}

static bool parse_switch([[maybe_unused]] const struct mv_setting *setting, const char *text,
			 void *field)
{
	*(bool *)field = is_on(text);
	return is_on(text) || is_off(text);
}

static bool parse_switch_or_auto([[maybe_unused]] const struct mv_setting *setting,
				 const char *text, void *field)
{
	*(enum mv_switch *)field = is_on(text)	  ? MV_SWITCH_ON
				   : is_off(text) ? MV_SWITCH_OFF
						  : MV_SWITCH_AUTO;
	return is_on(text) || is_off(text) || is_word(text, "auto");
}

/* What a list may name depends on the node, so its user checks it. */
static bool parse_list([[maybe_unused]] const struct mv_setting *setting, const char *text,
		       void *field)
{
	*(const char **)field = is_word(text, "all") ? NULL : text;
	return true;
}

static bool parse_number(const struct mv_setting *setting, const char *text, void *field)
{
	static const struct unit bare = {NULL, 1};
	uint64_t number;

	*(int *)field = MV_UNSET;
	if (is_word(text, "auto"))
		return true;
	if (!parse_quantity(setting, text, &bare, &number))
		return false;
	*(int *)field = (int)number;
	return true;
}

/* Other tools print pkeys in hexadecimal, some without the 0x, so "8001" could be either. */
static bool parse_pkey(const struct mv_setting *setting, const char *text, void *field)
{
	int *pkey = field;

	return parse_number(setting, text, pkey) &&
	       (*pkey == MV_UNSET || (!strncasecmp(text, "0x", 2) && (*pkey & MV_PARTITION_BITS)));
}

static bool parse_transport([[maybe_unused]] const struct mv_setting *setting, const char *text,
			    void *field)
{
	static const char *const names[] = {
		[MV_TRANSPORT_AUTO] = "auto",
		[MV_TRANSPORT_RC] = "rc",
		[MV_TRANSPORT_XRC] = "xrc",
	};

	for (unsigned i = 0; i < MV_COUNT(names); i++) {
		if (is_word(text, names[i])) {
			*(enum mv_transport *)field = i;
			return true;
		}
	}
	return false;
}

#define SWITCH_RANGE "on or off (also 1 or 0, yes or no, true or false)"

const struct mv_setting mv_setting_table[] = {
	{
		.name = "RAILS",
		.unit = "",
		.fallback = "all",
		.range =
			"all, or a list by commas of devices, device:port, interfaces and subnets; "
			"^ excludes",
		.help = "The RDMA ports that may be used.",
		.parse = parse_list,
		.offset = offsetof(struct mv_settings, rails),
	},
	{
		.name = "TRANSPORT",
		.unit = "",
		.fallback = "auto",
		.range = "auto, rc or xrc",
		.help = "The kind of queue pair: rc has one for each peer, and xrc one for each "
			"node.",
		.parse = parse_transport,
		.offset = offsetof(struct mv_settings, transport),
	},
	{
		.name = "RING",
		.unit = "",
		.fallback = "auto",
		.range = "auto, " SWITCH_RANGE,
		.help = "Let peers write small packets into polled memory: with auto, those that "
			"are "
			"busy, except over soft-RoCE.",
		.parse = parse_switch_or_auto,
		.offset = offsetof(struct mv_settings, ring),
	},
	{
		.name = "SL",
		.unit = "",
		.fallback = "auto",
		.range = "auto, or a number from 0 to 15 with no leading zero",
		.help = "The InfiniBand service level, or on RoCE the VLAN priority (0 to 7).",
		.parse = parse_number,
		.offset = offsetof(struct mv_settings, sl),
		.most = 15,
	},
	{
		.name = "PKEY",
		.unit = "",
		.fallback = "auto",
		.range = "auto, or a key from 0x1 to 0xffff other than 0x8000, with the 0x",
		.help = "The InfiniBand partition. Only ports that are in it are used.",
		.parse = parse_pkey,
		.offset = offsetof(struct mv_settings, pkey),
		.most = UINT16_MAX,
	},
	{
		.name = "VLAN",
		.unit = "",
		.fallback = "auto",
		.range = "auto, or an ID from 1 to 4094 with no leading zero",
		.help = "The VLAN of RoCE packets. Only ports with an address on it are used.",
		.parse = parse_number,
		.offset = offsetof(struct mv_settings, vlan),
		.least = 1,
		.most = 4094,
	},
	{
		.name = "DSCP",
		.unit = "",
		.fallback = "auto",
		.range = "auto, or a number from 0 to 63 with no leading zero (a ToS byte divided "
			 "by 4)",
		.help = "The DSCP of RoCE v2 packets.",
		.parse = parse_number,
		.offset = offsetof(struct mv_settings, dscp),
		.most = 63,
	},
	{
		.name = "EAGER_LIMIT",
		.unit = "bytes",
		.fallback = "auto",
		.range = "auto, or a size from 0 to 256k, such as 8192 or 64k",
		.help = "The largest message that is sent without waiting for its receive. With "
			"auto, each link has its own limit.",
		.parse = parse_size,
		.offset = offsetof(struct mv_settings, eager_limit),
		.most = MV_EAGER_LIMIT_MAX,
	},
	{
		.name = "UNEXPECTED_BUDGET",
		.unit = "bytes",
		.fallback = "256m",
		.range = "a size from 0 to 1024t, such as 64m or 2g",
		.help = "The memory that an endpoint's unexpected messages may take before their "
			"senders are slowed down.",
		.parse = parse_exact_size,
		.offset = offsetof(struct mv_settings, unexpected_budget),
		.most = 1024 * TIB,
	},
	{
		.name = "MR_CACHE",
		.unit = "bytes",
		.fallback = "on",
		.range = "on, off, or a size from 4k to 1024t, such as 512m",
		.help = "The memory that cached registrations may pin. With on, the provider "
			"chooses the amount.",
		.parse = parse_size_or_switch,
		.offset = offsetof(struct mv_settings, mr_cache),
		.least = 4 * MV_KIB,
		.most = 1024 * TIB,
	},
	{
		.name = "TICK_US",
		.unit = "microseconds",
		.fallback = "1000",
		.range = "microseconds from 10 to 60000000, such as 500 or 2ms",
		.help = "How long the program may go without making progress before the service "
			"thread does so.",
		.parse = parse_microseconds,
		.offset = offsetof(struct mv_settings, tick),
		.least = 10 * MV_MICROSECOND,
		.most = 60 * MV_SECOND,
	},
	{
		.name = "TIMEOUT",
		.unit = "seconds",
		.fallback = "30",
		.range = "seconds from 0.001 to 1000000, such as 2.5 or 10min",
		.help = "How long a peer may be out of reach before it counts as failed.",
		.parse = parse_seconds,
		.offset = offsetof(struct mv_settings, timeout),
		.least = MV_MILLISECOND,
		.most = 1000000 * MV_SECOND,
	},
	{
		.name = "STATS",
		.unit = "",
		.fallback = "off",
		.range = SWITCH_RANGE,
		.help = "Print at close, on standard error, the links and protocols that were "
			"used.",
		.parse = parse_switch,
		.offset = offsetof(struct mv_settings, stats),
	},
	{
		.name = "SHM",
		.unit = "",
		.fallback = "on",
		.range = SWITCH_RANGE,
		.help = "Use shared memory between the processes of one node.",
		.parse = parse_switch,
		.offset = offsetof(struct mv_settings, shm),
	},
	{.name = NULL},
};

bool mv_setting_parse(const struct mv_setting *setting, const char *text,
		      struct mv_settings *settings)
{
	text = text && *skip_blanks(text) ? skip_blanks(text) : setting->fallback;
	return setting->parse(setting, text, (char *)settings + setting->offset);
}

struct mv_settings mv_settings_default(void)
{
	struct mv_settings settings = {};

	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++)
		mv_setting_parse(setting, NULL, &settings);
	return settings;
}

void mv_setting_refuse(const char *name, const char *reason)
{
	char shown[160], *value = "";

	fi_param_get_str(&mv_provider, name, &value);
	snprintf(shown, sizeof(shown), "%s", value);
	mv_text_tame(shown);
	mv_say("FI_MPIVERBS_%s=\"%s%s\" is not valid: %s", name, shown,
	       strlen(value) < sizeof(shown) ? "" : "...", reason);
}

void mv_settings_define(void)
{
	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++)
		fi_param_define(&mv_provider, setting->name, FI_PARAM_STRING,
				"%s Takes %s. (default: %s)", setting->help, setting->range,
				setting->fallback);
}

static bool read_setting(const struct mv_setting *setting)
{
	char *text = NULL;
	char reason[256];

	fi_param_get_str(&mv_provider, setting->name, &text);
	if (mv_setting_parse(setting, text, &mv_settings))
		return true;
	snprintf(reason, sizeof(reason), "give %s%s", setting->range,
		 *setting->unit ? ", with no leading zero or separator" : "");
	mv_setting_refuse(setting->name, reason);
	return false;
}

static int read_status;

static void read_all(void)
{
	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++)
		if (!read_setting(setting))
			read_status = -FI_EINVAL;
	/* The program may change its environment later. */
	if (mv_settings.rails && !(mv_settings.rails = strdup(mv_settings.rails)))
		read_status = -FI_ENOMEM;
}

int mv_settings_read(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_all);
	return read_status;
}
