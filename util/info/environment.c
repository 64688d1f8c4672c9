/* Checks the FI_MPIVERBS_* variables. The value of any other variable is never shown. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/tool.h"
#include "info/node.h"

#define NAME_SIZE 64
/* Slips of the keys within which a name counts as meant for a setting. */
#define NEAR 3

static void full_name(const struct mv_setting *setting, char name[NAME_SIZE])
{
	*name = '\0';
	mv_text_append(name, NAME_SIZE, MV_SETTING_PREFIX "%s", setting->name);
}

const char *mv_setting_value(const struct mv_setting *setting)
{
	char name[NAME_SIZE];

	full_name(setting, name);
	return getenv(name);
}

/* A bad value leaves the default, so that the other checks can go on. */
struct mv_settings mv_check_settings(struct mv_node *node)
{
	struct mv_settings settings = {};

	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++) {
		const char *value = mv_setting_value(setting);
		char remedy[256] = "";

		if (mv_setting_parse(setting, value, &settings))
			continue;
		mv_setting_parse(setting, NULL, &settings);
		mv_text_append(remedy, sizeof(remedy), "Give %s.", setting->range);
		mv_node_find(node, MV_ERROR, "bad-setting",
			     mv_tool_format(MV_SETTING_PREFIX "%s=\"%s\" is not valid",
					    setting->name, value),
			     remedy);
	}
	return settings;
}

/* Levenshtein's, without regard to the case of `typed`. */
static size_t edit_distance(const char *typed, const char meant[NAME_SIZE])
{
	const size_t length = strlen(meant);
	size_t row[NAME_SIZE] = {};

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced =
				diagonal + (toupper((unsigned char)*typed) != meant[j - 1]);

			diagonal = row[j];
			row[j] = mv_min(replaced, mv_min(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

/* Returns the distance to the setting that is left in `nearest`. */
static size_t find_nearest(const char *typed, char nearest[NAME_SIZE])
{
	size_t least = SIZE_MAX;

	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++) {
		char name[NAME_SIZE];
		size_t distance;

		full_name(setting, name);
		distance = edit_distance(typed, name);
		if (distance < least) {
			least = distance;
			memcpy(nearest, name, NAME_SIZE);
		}
	}
	return least;
}

static void check_name(struct mv_node *node, const char *name)
{
	char nearest[NAME_SIZE] = "", remedy[128] = "";
	bool is_near = find_nearest(name, nearest) <= NEAR;

	if (!strcmp(name, nearest))
		return;
	if (!is_near && strncasecmp(name, MV_SETTING_PREFIX, strlen(MV_SETTING_PREFIX)) != 0)
		return;
	if (is_near)
		mv_text_append(remedy, sizeof(remedy), "Did you mean %s?", nearest);
	mv_node_find(node, MV_WARNING, "unknown-setting",
		     mv_tool_format("%s is not a setting, and has no effect", name),
		     is_near ? remedy : "fi_mpiverbs(7) lists the settings.");
}

void mv_check_spelling(struct mv_node *node)
{
	for (char **entry = environ; *entry; entry++) {
		char *name = mv_tool_format("%.*s", (int)strcspn(*entry, "="), *entry);

		/* Not FI_VERBS_*, whose names come close to ours. */
		if (strncmp(name, "FI_VERBS_", strlen("FI_VERBS_")) != 0)
			check_name(node, name);
		free(name);
	}
}
