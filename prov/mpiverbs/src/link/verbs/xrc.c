/*
 * The XRC domain. The kernel gives the same domain to all who open it with the same file, so the
 * file is private to a user and named after the job. A sender can name any SRQ of the domain, so
 * only the job's members get XRC.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "link/job.h"
#include "link/verbs/port.h"

/* The file's name is public, and must not reveal the job's key. */
static uint64_t mix(uint64_t key, uint64_t value)
{
	return mv_compute_mac(key, &value, sizeof(value));
}

static int open_file(struct mv_xrc_domain *domain, uint64_t job)
{
	struct stat status;
	int file;

	snprintf(domain->path, sizeof(domain->path), "/dev/shm/mpiverbs-xrc-%u-%016" PRIx64,
		 geteuid(), job);
	file = open(domain->path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	if (file >= 0 && !fstat(file, &status) && S_ISREG(status.st_mode) &&
	    status.st_uid == geteuid() && !(status.st_mode & (S_IRWXG | S_IRWXO)) &&
	    !flock(file, LOCK_SH | LOCK_NB)) {
		domain->identity = mix(mix(job, status.st_dev), status.st_ino);
		return mv_fork_claim(file);
	}
	mv_warn("the XRC domain is not shared, because %s is not ours alone", domain->path);
	if (file >= 0)
		close(file);
	return -1;
}

static void close_file(struct mv_xrc_domain *domain)
{
	/* Only the last user gets the exclusive lock. */
	if (domain->file >= 0 && !flock(domain->file, LOCK_EX | LOCK_NB))
		unlink(domain->path);
	mv_fork_close(domain->file);
}

int mv_xrc_domain_open(struct mv_xrc_domain *domain, struct mv_device *device,
		       const struct mv_link *link)
{
	struct ibv_xrcd_init_attr attributes = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.oflags = O_CREAT,
	};
	int error;

	domain->identity = mv_session_create();
	domain->file = open_file(domain, mix(link->job_key, device->limits.node_guid));
	attributes.fd = domain->file;
	domain->xrcd = ibv_open_xrcd(device->context, &attributes);
	if (domain->xrcd)
		return 0;
	error = errno;
	close_file(domain);
	return -error;
}

void mv_xrc_domain_close(struct mv_xrc_domain *domain)
{
	if (!domain->xrcd)
		return;
	ibv_close_xrcd(domain->xrcd);
	domain->xrcd = NULL;
	close_file(domain);
}
