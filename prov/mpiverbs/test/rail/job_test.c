/* Which processes derive the same job key. */
#include "link/job.h"

#include <stdio.h>
#include <string.h>

#include "../unit.h"

#define DERIVE(auth_digest, ...) derive_with(auth_digest, (const char *[]){__VA_ARGS__, NULL})

static uid_t user_id = 1000;

uid_t geteuid(void)
{
	return user_id;
}

static uint64_t derive_with(uint64_t auth_digest, const char **variables)
{
	clear_environment();
	while (*variables)
		putenv((char *)*variables++);
	return mv_job_derive_key(auth_digest);
}

/* From OpenSSL: `openssl mac -macopt hexkey:00010203040506070000000000000000 SIPHASH`. */
static void mac_is_siphash(void **)
{
	const uint64_t key = UINT64_C(0x0706050403020100);

	assert_int_equal(mv_compute_mac(key, "", 0), UINT64_C(0xa402ec86ee528132));
	assert_int_equal(mv_compute_mac(key, "12345678", 8), UINT64_C(0xf02231863f8f3383));
	assert_int_equal(mv_compute_mac(key, "123456789abcdef", 15), UINT64_C(0x23893a6cce098e6e));
}

static void no_launcher_gives_no_key(void **)
{
	assert_int_equal(DERIVE(0, "HOME=/", "PMIX_NAMESPACE=", "MPIVERBS_JOB_KEY="), 0);
	assert_int_equal(DERIVE(0, "SLURM_STEP_ID=0"), 0);
}

static void each_launcher_names_jobs(void **)
{
	static const char *const jobs[][2] = {
		{"MPIVERBS_JOB_KEY=1", "MPIVERBS_JOB_KEY=2"},
		{"PMIX_NAMESPACE=prterun-a-1@1", "PMIX_NAMESPACE=prterun-a-2@1"},
		{"OMPI_MCA_ess_base_jobid=1", "OMPI_MCA_ess_base_jobid=2"},
		{"FLUX_JOB_ID=1", "FLUX_JOB_ID=2"},
		{"PALS_APID=1", "PALS_APID=2"},
		{"PMI_JOBID=1.0", "PMI_JOBID=1.1"},
		{"SLURM_JOB_ID=1", "SLURM_JOB_ID=2"},
	};

	for (size_t i = 0; i < MV_COUNT(jobs); i++) {
		assert_int_not_equal(DERIVE(0, jobs[i][0]), 0);
		assert_int_not_equal(DERIVE(0, jobs[i][0]), DERIVE(0, jobs[i][1]));
	}
	assert_int_not_equal(DERIVE(0, "SLURM_JOB_ID=1", "SLURM_STEP_ID=0"),
			     DERIVE(0, "SLURM_JOB_ID=1", "SLURM_STEP_ID=1"));
	assert_int_not_equal(
		DERIVE(0, "PMIX_NAMESPACE=1", "OMPI_MCA_orte_precondition_transports=a"),
		DERIVE(0, "PMIX_NAMESPACE=1", "OMPI_MCA_orte_precondition_transports=b"));
}

/* Under Slurm, only the ranks on other nodes than mpirun's are in a job step. */
static void outer_launcher_is_ignored(void **)
{
	assert_int_equal(DERIVE(0, "PMIX_NAMESPACE=7", "SLURM_JOB_ID=1"),
			 DERIVE(0, "PMIX_NAMESPACE=7", "SLURM_JOB_ID=1", "SLURM_STEP_ID=0"));
	assert_int_equal(DERIVE(0, "MPIVERBS_JOB_KEY=1", "PMIX_NAMESPACE=7"),
			 DERIVE(0, "MPIVERBS_JOB_KEY=1", "PMIX_NAMESPACE=8"));
}

static void auth_key_overrides_launcher(void **)
{
	assert_int_equal(DERIVE(5, "PMIX_NAMESPACE=7"), DERIVE(5, "MPIVERBS_JOB_KEY=1"));
	assert_int_not_equal(DERIVE(5, "PMIX_NAMESPACE=7"), DERIVE(6, "PMIX_NAMESPACE=7"));
}

static void users_have_different_keys(void **)
{
	for (uint64_t auth_digest = 0; auth_digest < 2; auth_digest++) {
		uint64_t key = DERIVE(auth_digest, "SLURM_JOB_ID=1");

		user_id++;
		assert_int_not_equal(DERIVE(auth_digest, "SLURM_JOB_ID=1"), key);
	}
}

/* Runs this program below two shells, of which the outer has the command line of Hydra's proxy. */
static uint64_t derive_below_proxy(const char *control_address, int proxy_id)
{
	char command[512], output[32] = "";
	FILE *pipe;

	clear_environment();
	snprintf(command, sizeof(command),
		 "MPI_LOCALRANKID=0 /bin/bash -c \"exec -a /bin/hydra_pmi_proxy /bin/sh -c "
		 "'(/proc/%d/exe --print-key; true); true' --control-port %s --proxy-id %d\"",
		 getpid(), control_address, proxy_id);
	pipe = popen(command, "r"); /* NOLINT(cert-env33-c,bugprone-command-processor) */
	assert_non_null(pipe);
	assert_non_null(fgets(output, sizeof(output), pipe));
	assert_int_equal(pclose(pipe), 0);
	return strtoull(output, NULL, 10);
}

static void hydra_is_named_by_its_control_address(void **)
{
	uint64_t key = derive_below_proxy("node0:4000", 0);

	assert_int_not_equal(key, 0);
	assert_int_equal(derive_below_proxy("node0:4000", 1), key);
	assert_int_not_equal(derive_below_proxy("node0:4001", 0), key);
}

int main(int argument_count, char **)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(mac_is_siphash),
		cmocka_unit_test(no_launcher_gives_no_key),
		cmocka_unit_test(each_launcher_names_jobs),
		cmocka_unit_test(outer_launcher_is_ignored),
		cmocka_unit_test(auth_key_overrides_launcher),
		cmocka_unit_test(users_have_different_keys),
		cmocka_unit_test(hydra_is_named_by_its_control_address),
	};

	if (argument_count > 1)
		return printf("%ju\n", (uintmax_t)mv_job_derive_key(0)) < 0;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
