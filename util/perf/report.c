#include "perf/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/json.h"
#include "common/tool.h"

void mv_report_heading(const struct mv_options *options, const struct fi_info *info)
{
	if (options->json)
		return;
	printf("# provider %s, domain %s, libfabric %u.%u, %s%s\n", info->fabric_attr->prov_name,
	       info->domain_attr->name, FI_MAJOR(fi_version()), FI_MINOR(fi_version()),
	       options->connect ? "to " : "on one host", options->connect ? options->connect : "");
	printf("%-11s %11s %7s %7s %10s %12s %11s %11s\n", "test", "bytes", "window", "depth",
	       "rounds", "us/op", "kop/s", "MB/s");
	mv_tool_flush();
}

static void print_json(const struct mv_trial *trial, uint64_t rounds, double microseconds)
{
	const struct fi_info *info = trial->fabric->info;

	mv_json_open(NULL, '{');
	mv_json_text("provider", info->fabric_attr->prov_name);
	mv_json_text("domain", info->domain_attr->name);
	mv_json_text("test", trial->test->name);
	mv_json_count("bytes", trial->size);
	mv_json_count("window", trial->window);
	mv_json_count("depth", trial->depth);
	mv_json_count("rounds", rounds);
	mv_json_real("microseconds", microseconds);
	mv_json_real("operations_per_second", 1e6 / microseconds);
	mv_json_real("megabytes_per_second", (double)trial->size / microseconds);
	mv_json_close('}');
}

void mv_report_row(const struct mv_options *options, const struct mv_trial *trial, uint64_t rounds,
		   uint64_t time)
{
	const double operations = (double)(rounds * trial->window * trial->test->directions);
	const double microseconds = (double)time / MV_MICROSECOND / operations;

	if (options->json)
		print_json(trial, rounds, microseconds);
	else
		printf("%-11s %11zu %7zu %7zu %10" PRIu64 " %12.3f %11.1f %11.1f\n",
		       trial->test->name, trial->size, trial->window, trial->depth, rounds,
		       microseconds, 1e3 / microseconds, (double)trial->size / microseconds);
	mv_tool_flush();
}
