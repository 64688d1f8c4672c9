#include "link/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HYDRA_PROXY "hydra_pmi_proxy"
/* Wrappers such as shells, debuggers and container runtimes may lie between a rank and its proxy.
 */
#define ANCESTOR_COUNT_MAX 16

/*
 * The first row whose `id` is set names the job, because an inner launcher's ranks inherit the
 * variables of an outer one, with values that differ between nodes.
 */
static const struct {
	const char *id, *detail;
} launcher_variables[] = {
	/* Open MPI 4 has short job IDs, and adds a random value. */
	{"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"},
	{"OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"},
	{"FLUX_JOB_ID", NULL},
	{"PALS_APID", NULL},
	{"PMI_JOBID", NULL},
	{"SLURM_JOB_ID", "SLURM_STEP_ID"},
};

static uint64_t rotate_left(uint64_t word, unsigned bit_count)
{
	return word << bit_count | word >> (64 - bit_count);
}

static void run_sip_rounds(uint64_t state[4], unsigned round_count)
{
	while (round_count--) {
		state[0] += state[1];
		state[1] = rotate_left(state[1], 13) ^ state[0];
		state[2] += state[3];
		state[3] = rotate_left(state[3], 16) ^ state[2];
		state[0] = rotate_left(state[0], 32) + state[3];
		state[3] = rotate_left(state[3], 21) ^ state[0];
		state[2] += state[1];
		state[1] = rotate_left(state[1], 17) ^ state[2];
		state[2] = rotate_left(state[2], 32);
	}
}

uint64_t mv_compute_mac(uint64_t key, const void *bytes, size_t size)
{
	uint64_t state[4] = {key ^ UINT64_C(0x736f6d6570736575), UINT64_C(0x646f72616e646f6d),
			     key ^ UINT64_C(0x6c7967656e657261), UINT64_C(0x7465646279746573)};

	for (size_t offset = 0; offset <= size; offset += sizeof(uint64_t)) {
		size_t length = mv_min(size - offset, sizeof(uint64_t));
		uint64_t word = length < sizeof(word) ? (uint64_t)size << 56 : 0;

		for (size_t i = 0; i < length; i++)
			word |= (uint64_t)((const uint8_t *)bytes)[offset + i] << 8 * i;
		state[3] ^= word;
		run_sip_rounds(state, 2);
		state[0] ^= word;
	}
	state[2] ^= 0xff;
	run_sip_rounds(state, 4);
	return state[0] ^ state[1] ^ state[2] ^ state[3];
}

/* Returns `digest` unchanged if the variable is unset or empty. */
static uint64_t hash_variable(uint64_t digest, const char *name)
{
	const char *value = name ? getenv(name) : NULL;

	return value && *value ? mv_compute_mac(digest, value, strlen(value)) : digest;
}

/* Reads the start of /proc/`process`/`name`, and terminates it. Returns its length, or 0. */
static size_t read_process_file(long process, const char *name, char *text, size_t size)
{
	size_t length = 0;
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%ld/%s", process, name);
	file = fopen(path, "re");
	if (file) {
		length = fread(text, 1, size - 1, file);
		fclose(file);
	}
	text[length] = '\0';
	return length;
}

static long get_parent_process(long process)
{
	static const char label[] = "\nPPid:";
	const char *line;
	char status[512];

	read_process_file(process, "status", status, sizeof(status));
	line = strstr(status, label);
	return line ? strtol(line + strlen(label), NULL, 10) : 0;
}

/* 0 unless `process` is a proxy of Hydra. */
static uint64_t hash_control_address(long process)
{
	static const char option[] = "\0--control-port";
	char words[4096];
	size_t length = read_process_file(process, "cmdline", words, sizeof(words));
	const char *found = memmem(words, length, option, sizeof(option));

	if (!found || !strstr(words, HYDRA_PROXY))
		return 0;
	return mv_compute_mac(0, found + sizeof(option), strlen(found + sizeof(option)));
}

/* Hydra exports no job ID, but gives each node's proxy the host and port of its mpiexec. */
static uint64_t find_hydra_job(void)
{
	long process = getenv("MPI_LOCALRANKID") ? getppid() : 0;
	uint64_t job = 0;

	for (int i = 0; !job && process > 0 && i < ANCESTOR_COUNT_MAX; i++) {
		job = hash_control_address(process);
		process = get_parent_process(process);
	}
	return job;
}

static uint64_t find_launcher_job(void)
{
	uint64_t job = hash_variable(0, "MPIVERBS_JOB_KEY");

	if (!job)
		job = find_hydra_job();
	for (size_t i = 0; !job && i < MV_COUNT(launcher_variables); i++) {
		job = hash_variable(0, launcher_variables[i].id);
		if (job)
			job = hash_variable(job, launcher_variables[i].detail);
	}
	return job;
}

uint64_t mv_job_derive_key(uint64_t auth_digest)
{
	uint64_t job = auth_digest ? auth_digest : find_launcher_job();
	uint64_t user = geteuid();

	return job ? mv_max(mv_compute_mac(job, &user, sizeof(user)), 1) : 0;
}
