/* What a user reads after a bad setting, a request that cannot be met, or FI_MPIVERBS_STATS=1. */
#include <unistd.h>

#include "harness/endpoint.h"

struct bad_setting {
	const char *name, *value;
	const char *valid; /* a part of what the line must offer instead */
};

static const struct bad_setting bad_settings[] = {
	{"FI_MPIVERBS_RAILS", "nosuch9", "port"},
	{"FI_MPIVERBS_EAGER_LIMIT", "12parsecs", "256"},
	{"FI_MPIVERBS_EAGER_LIMIT", "257k", "256"},
	{"FI_MPIVERBS_MR_CACHE", "-4096", "size"},
	{"FI_MPIVERBS_TICK_US", "soon", "microseconds"},
	{"FI_MPIVERBS_TIMEOUT", "99999999999999999999", "seconds"},
	{"FI_MPIVERBS_STATS", "maybe", "1"},
	{"FI_MPIVERBS_SHM", "perhaps", "0"},
};

static int ask(const struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int outcome = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);

	fi_freeinfo(info);
	return outcome;
}

/* MPI libraries ask several times, and the user must still read it once. */
static void expect_one_line(const struct bad_setting *setting)
{
	SYSTEM(!setenv(setting->name, setting->value, 1) && !unsetenv("FI_LOG_LEVEL"));
	capture_start();
	CHECK(ask(NULL) < 0);
	CHECK(ask(NULL) < 0);

	const char *text = capture_stop(), *end = strchr(text, '\n');

	if (strncmp(text, "mpiverbs", 8) != 0 || !end || end[1])
		FAIL("standard error is not one line from mpiverbs: '%.600s'", text);
	CONTAINS(text, setting->name);
	CONTAINS(text, setting->value);
	CONTAINS(strstr(text, setting->name), setting->valid);
}

/* Settings are read once in a process, so each case has its own. */
static void bad(void)
{
	for (size_t i = 0; i < COUNT(bad_settings); i++) {
		note("%s=%s", bad_settings[i].name, bad_settings[i].value);

		pid_t child = child_start();

		if (child == 0) {
			expect_one_line(&bad_settings[i]);
			_exit(0);
		}
		AT(child_expect_success(child));
	}
}
TEST("settings/bad", bad, .ranks = 1);

static void expect_reason(struct fi_info *hints, const char *reason)
{
	note("%s", reason);
	capture_start();
	EQUAL(ask(hints), -FI_ENODATA);

	const char *text = capture_stop();

	CONTAINS(text, "mpiverbs");
	CONTAINS(text, reason);
	fi_freeinfo(hints);
}

static void lacking(void)
{
	struct fi_info *hints = endpoint_hints(&(struct options){});

	capture_start();
	OK(ask(hints));
	capture_stop();
	hints->tx_attr->inject_size = 1024 * MIB;
	expect_reason(hints, "inject_size");
	hints = endpoint_hints(&(struct options){});
	hints->domain_attr->cq_data_size = 9;
	expect_reason(hints, "cq_data_size");
	expect_reason(endpoint_hints(&(struct options){.caps = FI_MULTICAST}), "FI_MULTICAST");
	/* The library logs as it unloads, too. */
	capture_start();
}
TEST("settings/lacking-capability", lacking, .ranks = 1, .settings = "FI_LOG_LEVEL=info");

/* The variant says whether statistics are on. Without them a good run says nothing. */
static void output(void)
{
	SYSTEM(!unsetenv("FI_LOG_LEVEL"));
	capture_start();

	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	ALL_TO_ALL(endpoint, ZERO_COPY_SIZE);
	FINISH(endpoint);

	const char *text = capture_stop();

	if ((*text != '\0') != self.variant)
		FAIL("standard error has '%.600s'", text);
	for (const char *line = text; *line; line++) {
		EQUAL(strncmp(line, "mpiverbs", 8), 0);
		line = strchr(line, '\n');
		CHECK(line);
	}
}
TEST("settings/silence", output, .settings = "FI_MPIVERBS_STATS=0");
TEST("settings/statistics", output, .variant = true, .settings = "FI_MPIVERBS_STATS=1");

/* Each rank has its own value of a setting. */
static void unlike(void)
{
	static const char *const settings[][3] = {
		{"FI_MPIVERBS_EAGER_LIMIT", "0", "256k"},
		{"FI_MPIVERBS_MR_CACHE", "off", "on"},
		{"FI_MPIVERBS_TICK_US", "100", "200000"},
		{"FI_MPIVERBS_TRANSPORT", "rc", "xrc"},
		{"FI_MPIVERBS_SHM", "0", "1"},
	};

	SYSTEM(!setenv(settings[self.variant][0], settings[self.variant][1 + self.rank / 2], 1));

	struct endpoint *endpoint = START();

	EXERCISE(endpoint);
	ALL_TO_ALL(endpoint, 256 * KIB);
	FINISH(endpoint);
}
TEST("unlike-settings/eager-limit", unlike, .ranks = 4, .variant = 0);
TEST("unlike-settings/cache", unlike, .ranks = 4, .variant = 1);
TEST("unlike-settings/tick", unlike, .ranks = 4, .variant = 2);
TEST("unlike-settings/transport", unlike, .ranks = 4, .variant = 3, .model = true);
TEST("unlike-settings/shm", unlike, .ranks = 4, .variant = 4, .verbs = true);

static void wire_version(void)
{
	struct endpoint *endpoint = START();
	struct name name = endpoint->name;
	fi_addr_t address;

	/* In every version a name starts with two bytes of magic and then this number. */
	name.bytes[2]++;
	capture_start();
	EQUAL(fi_av_insert(endpoint->av, &name, 1, &address, 0, NULL), 0);
	CONTAINS(capture_stop(), "wire version");
	EQUAL(address, FI_ADDR_NOTAVAIL);
	FINISH(endpoint);
}
TEST("unlike-settings/wire-version", wire_version, .ranks = 1);
