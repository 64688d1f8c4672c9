/* Settings as people type them, and the one line that a bad one gets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "../unit.h"
#include "base/settings.h"

static struct mv_settings parsed;

static bool parse(const char *name, const char *text)
{
	const struct mv_setting *setting = mv_setting_table;

	while (strcmp(setting->name, name) != 0)
		setting++;
	memset(&parsed, 0, sizeof(parsed));
	return mv_setting_parse(setting, text, &parsed);
}

#define EXPECT(name, field, text, value) \
	(assert_true(parse(name, text)), assert_int_equal(parsed.field, value))

static void expect_refused(const char *name, const char *const *texts)
{
	for (; *texts; texts++)
		if (parse(name, *texts))
			fail_msg("%s took \"%s\"", name, *texts);
}

#define EXPECT_REFUSED(name, ...) expect_refused(name, (const char *const[]){__VA_ARGS__, NULL})

static void blank_means_the_default(void **)
{
	static const char *const blanks[] = {NULL, "", " \t"};

	for (size_t i = 0; i < MV_COUNT(blanks); i++) {
		memset(&parsed, 0, sizeof(parsed));
		for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++)
			assert_true(mv_setting_parse(setting, blanks[i], &parsed));
		assert_null(parsed.rails);
		assert_int_equal(parsed.eager_limit, MV_AUTOMATIC);
		assert_int_equal(parsed.mr_cache, MV_AUTOMATIC);
		assert_int_equal(parsed.tick, MV_MILLISECOND);
		assert_int_equal(parsed.timeout, 30 * MV_SECOND);
		assert_true(parsed.shm && !parsed.stats);
		assert_int_equal(parsed.transport, MV_TRANSPORT_AUTO);
		assert_true(parsed.sl == MV_UNSET && parsed.dscp == MV_UNSET);
		assert_true(parsed.vlan == MV_UNSET && parsed.pkey == MV_UNSET);
	}
}

static void sizes(void **)
{
	EXPECT("EAGER_LIMIT", eager_limit, "0", 0);
	EXPECT("EAGER_LIMIT", eager_limit, " 8192 ", 8192);
	EXPECT("EAGER_LIMIT", eager_limit, "64k", 65536);
	EXPECT("EAGER_LIMIT", eager_limit, "64 KiB", 65536);
	EXPECT("EAGER_LIMIT", eager_limit, "1.5KB", 1536);
	EXPECT("EAGER_LIMIT", eager_limit, ".25m", MV_EAGER_LIMIT_MAX);
	EXPECT("EAGER_LIMIT", eager_limit, "0X1B", 27);
	EXPECT("EAGER_LIMIT", eager_limit, "Auto", MV_AUTOMATIC);
	EXPECT_REFUSED("EAGER_LIMIT", "262145", "1m", "010", "1,000", "1.000", "1 000", "-1", "1e3",
		       "k", "64kk", "0x", ".", "on", "18446744073709551617", "16777216t");
	EXPECT("UNEXPECTED_BUDGET", unexpected_budget, "0", 0);
	EXPECT("UNEXPECTED_BUDGET", unexpected_budget, "2g", 2048 * MV_MIB);
	EXPECT_REFUSED("UNEXPECTED_BUDGET", "auto", "off", "-1", "1025t");
}

static void cache_takes_a_size_or_a_switch(void **)
{
	EXPECT("MR_CACHE", mr_cache, "1", MV_AUTOMATIC);
	EXPECT("MR_CACHE", mr_cache, "ON", MV_AUTOMATIC);
	EXPECT("MR_CACHE", mr_cache, "0", 0);
	EXPECT("MR_CACHE", mr_cache, "no", 0);
	EXPECT("MR_CACHE", mr_cache, "8g", 8192 * MV_MIB);
	EXPECT_REFUSED("MR_CACHE", "512", "much", "0xffffffffffffffff");
}

static void times(void **)
{
	EXPECT("TICK_US", tick, "250", 250 * MV_MICROSECOND);
	EXPECT("TICK_US", tick, "2ms", 2 * MV_MILLISECOND);
	EXPECT("TIMEOUT", timeout, "0.25", 250 * MV_MILLISECOND);
	EXPECT("TIMEOUT", timeout, "10 min", 600 * MV_SECOND);
	EXPECT_REFUSED("TICK_US", "0", "9", "61s", "1k");
	EXPECT_REFUSED("TIMEOUT", "0", "1,5", "5m", "inf", "nan", "1.2.3", "1000001");
}

static void switches(void **)
{
	EXPECT("STATS", stats, " Yes ", true);
	EXPECT("STATS", stats, "TRUE", true);
	EXPECT("SHM", shm, "off", false);
	EXPECT("SHM", shm, "0", false);
	EXPECT_REFUSED("SHM", "2", "of", "on off", "01");
}

static void network_settings(void **)
{
	EXPECT("TRANSPORT", transport, "XRC ", MV_TRANSPORT_XRC);
	EXPECT("RING", ring, " Yes", MV_SWITCH_ON);
	EXPECT("RING", ring, "0", MV_SWITCH_OFF);
	EXPECT("RING", ring, "AUTO", MV_SWITCH_AUTO);
	EXPECT("TRANSPORT", transport, "rc", MV_TRANSPORT_RC);
	EXPECT("SL", sl, "0", 0);
	EXPECT("SL", sl, "15", 15);
	EXPECT("DSCP", dscp, "0x1a", 26);
	EXPECT("VLAN", vlan, "4094", 4094);
	EXPECT("PKEY", pkey, "0x8001", 0x8001);
	EXPECT("PKEY", pkey, "0X0001", 1);
	EXPECT_REFUSED("TRANSPORT", "ud", "rc,xrc", "1");
	EXPECT_REFUSED("SL", "16", "-1", "1.0", "3k", "on");
	EXPECT_REFUSED("DSCP", "64", "106", "026");
	EXPECT_REFUSED("VLAN", "0", "4095", "eth0.7");
	EXPECT_REFUSED("PKEY", "8001", "ffff", "0x0", "0x8000", "0x10000");
}

static void bad_value_is_said_once(void **)
{
	int terminal = dup(STDERR_FILENO), first, second;
	FILE *capture = tmpfile();
	char said[2048] = "";

	assert_true(terminal >= 0 && capture);
	clear_environment();
	setenv("FI_MPIVERBS_EAGER_LIMIT", "1,000\n", 1);
	setenv("FI_MPIVERBS_TIMEOUT", "5", 1);
	mv_settings_define();
	dup2(fileno(capture), STDERR_FILENO);
	first = mv_settings_read();
	second = mv_settings_read();
	dup2(terminal, STDERR_FILENO);
	assert_true(first == -FI_EINVAL && second == -FI_EINVAL);
	assert_int_equal(mv_settings.timeout, 5 * MV_SECOND);
	assert_true(pread(fileno(capture), said, sizeof(said) - 1, 0) > 0);
	assert_non_null(strstr(said, "FI_MPIVERBS_EAGER_LIMIT=\"1,000?\""));
	assert_non_null(strstr(said, "from 0 to 256k"));
	assert_string_equal(strchr(said, '\n'), "\n");
	fclose(capture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(blank_means_the_default),
		cmocka_unit_test(sizes),
		cmocka_unit_test(cache_takes_a_size_or_a_switch),
		cmocka_unit_test(times),
		cmocka_unit_test(switches),
		cmocka_unit_test(network_settings),
		cmocka_unit_test(bad_value_is_said_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
