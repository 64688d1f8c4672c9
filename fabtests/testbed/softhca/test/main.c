/*
 * softhca-test list    prints each case's name and the options of softhca/run that it needs
 * softhca-test NAME    runs one, under softhca/run
 * softhca-test rxe     runs those that need no model, on soft-RoCE, and prints PASS or FAIL lines
 */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>

#include "../abi.h"
#include "fixture.h"

#define TIME_LIMIT 120

static char seen[1024];

void give_up(const char *condition, const char *file, int line)
{
	printf("  %s:%d: not so: %s (errno: %m)\n  saw: %s\n", file, line, condition, seen);
	exit(1);
}

void say(const char *format, ...)
{
	size_t used = strlen(seen);
	va_list arguments;

	REQUIRE(used + 2 < sizeof(seen));
	if (used)
		seen[used++] = ' ';
	va_start(arguments, format);
	vsnprintf(seen + used, sizeof(seen) - used, format, arguments);
	va_end(arguments);
}

void say_error(int error)
{
	say("%s", error ? strerrorname_np(error) : "ok");
}

void say_failure(bool failed)
{
	say_error(failed ? errno : 0);
}

double seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static char *ask_model(const char *command)
{
	typeof(softhca_control) *ask = dlsym(RTLD_DEFAULT, "softhca_control");
	char *output;

	REQUIRE(ask && !ask(command, &output));
	return output;
}

void control(const char *command)
{
	free(ask_model(command));
}

long count_of(const char *key)
{
	char *counts = ask_model("counts"), *rest = counts;
	long value = 0;

	for (char *line; (line = strsep(&rest, "\n"));)
		if (!strcmp(strsep(&line, " "), key) && line)
			value = strtol(line, NULL, 10);
	free(counts);
	return value;
}

static bool broke_only(const char *rule)
{
	char *counts = ask_model("counts"), *rest = counts;
	bool right = true, found = !rule;

	for (char *line; (line = strsep(&rest, "\n"));) {
		const char *key = strsep(&line, " ");

		if (strncmp(key, "rule.", strlen("rule.")) != 0 || !line || !strcmp(line, "0"))
			continue;
		if (rule && !strcmp(key + strlen("rule."), rule)) {
			found = true;
		} else {
			printf("  %s was broken\n", key);
			right = false;
		}
	}
	if (!found)
		printf("  the rule %s was not caught\n", rule);
	free(counts);
	return right && found;
}

static bool passes(const struct test *test, const char *expected)
{
	alarm(TIME_LIMIT);
	test->run();
	if (!strcmp(seen, expected))
		return true;
	printf("  expected: %s\n  saw:      %s\n", expected, seen);
	return false;
}

static bool passes_on_rxe(const struct test *test)
{
	pid_t child = fork();
	int status;

	if (!child)
		exit(!passes(test, test->on_rxe ? test->on_rxe : test->expected));
	REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
	printf("%s %s%s\n", status ? "FAIL" : "PASS", test->name,
	       status ? ": soft-RoCE gave another result" : "");
	return !status;
}

int main(int count, char **words)
{
	static const struct test *const tables[] = {verbs_tests, cm_tests, model_tests};
	const char *wanted = count == 2 ? words[1] : "";
	bool list = !strcmp(wanted, "list"), rxe = !strcmp(wanted, "rxe"), failed = false;

	setlinebuf(stdout);
	for (size_t i = 0; i < COUNT(tables); i++)
		for (const struct test *test = tables[i]; test->name; test++)
			if (list)
				printf("%s %s%s %s\n", test->name, test->rule ? "--allow " : "",
				       test->rule ? test->rule : "",
				       test->options ? test->options : "");
			else if (rxe && !test->options)
				failed |= !passes_on_rxe(test);
			else if (!strcmp(wanted, test->name))
				return !passes(test, test->expected) || !broke_only(test->rule);
	if (list || rxe)
		return failed;
	fputs("usage: softhca-test list|rxe|NAME\n", stderr);
	return 2;
}
