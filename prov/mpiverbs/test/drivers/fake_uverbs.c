/* The fortified inline versions of open() would clash with the definitions below. */
#undef _FORTIFY_SOURCE

#include "fake_uverbs.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/netlink.h>
#include <rdma/bnxt_re-abi.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "../unit.h"

#define DEVICE_PREFIX "/dev/infiniband/uverbs"
/* Any character device will do. Its number is 1:5. */
#define BACKING_DEVICE "/dev/zero"
#define CQ_COUNT_MAX 8
#define COMMAND(name) IB_USER_VERBS_CMD_##name

static const struct {
	const char *name;
	uint32_t pci_vendor, pci_device, vendor_id, max_sge;
} devices[FAKE_DRIVER_COUNT] = {
	[FAKE_MLX5] = {"mlx5_0", 0x15b3, 0x101b, 0x02c9, 30},
	[FAKE_BNXT_STATIC] = {"bnxt_re0", 0x14e4, 0x1750, 0x14e4, 6},
	[FAKE_BNXT_VARIABLE] = {"bnxt_re1", 0x14e4, 0x1750, 0x14e4, 13},
};

struct fake_uverbs fake_uverbs;
static char sysfs_root[] = "/tmp/mpiverbs-sysfs-XXXXXX";
static int device_descriptor = -1;
static uint32_t next_handle, cq_count;
static struct {
	uint64_t address;
	uint32_t cqe_count;
} cqs[CQ_COUNT_MAX];

const char *fake_uverbs_get_device_name(enum fake_driver driver)
{
	return devices[driver].name;
}

static void write_attribute(const char *directory, const char *name, const char *value)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/class/%s/%s", sysfs_root, directory, name);
	for (char *slash = path + strlen(sysfs_root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = fopen(path, "we");
	assert_non_null(file);
	fprintf(file, "%s\n", value);
	fclose(file);
}

void fake_uverbs_create_sysfs(void)
{
	assert_non_null(mkdtemp(sysfs_root));
	write_attribute("infiniband_verbs", "abi_version", "6");
	for (int i = 0; i < FAKE_DRIVER_COUNT; i++) {
		char uverbs[64], device[64], alias[80];

		snprintf(uverbs, sizeof(uverbs), "infiniband_verbs/uverbs%d", i);
		snprintf(device, sizeof(device), "infiniband/%s", devices[i].name);
		snprintf(alias, sizeof(alias), "pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00",
			 devices[i].pci_vendor, devices[i].pci_device);
		write_attribute(uverbs, "ibdev", devices[i].name);
		write_attribute(uverbs, "abi_version", "1");
		write_attribute(uverbs, "dev", "1:5");
		write_attribute(uverbs, "device/modalias", alias);
		write_attribute(device, "node_type", "1: CA");
		write_attribute(device, "device/modalias", alias);
	}
	setenv("SYSFS_PATH", sysfs_root, 1);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
	return remove(path);
}

void fake_uverbs_remove_sysfs(void)
{
	nftw(sysfs_root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static bool is_device_path(const char *path)
{
	return !strncmp(path, DEVICE_PREFIX, strlen(DEVICE_PREFIX));
}

int open(const char *path, int flags, ...)
{
	if (!is_device_path(path))
		return openat(AT_FDCWD, path, flags, 0600);
	fake_uverbs = (struct fake_uverbs){.driver = path[strlen(DEVICE_PREFIX)] - '0'};
	cq_count = 0;
	return device_descriptor = openat(AT_FDCWD, BACKING_DEVICE, flags);
}
int open64(const char *, int, ...) __attribute__((alias("open")));

int close(int descriptor)
{
	if (descriptor == device_descriptor)
		device_descriptor = -1;
	return (int)syscall(SYS_close, descriptor);
}

int stat(const char *path, struct stat *status)
{
	return fstatat(AT_FDCWD, is_device_path(path) ? BACKING_DEVICE : path, status, 0);
}

/* What stat() compiles to before glibc 2.33, which conda-forge targets. */
int stat_with_version(int, const char *path, struct stat *status) __asm__("__xstat");
int stat_with_version(int, const char *path, struct stat *status)
{
	return stat(path, status);
}

/* Without RDMA netlink, libibverbs lists the devices in SYSFS_PATH and not the machine's. */
int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
		return (int)syscall(SYS_socket, domain, type, protocol);
	errno = EPROTONOSUPPORT;
	return -1;
}

/* ENOTTY makes libibverbs fall back to write(). */
int ioctl(int descriptor, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (descriptor != device_descriptor)
		return (int)syscall(SYS_ioctl, descriptor, request, argument);
	errno = ENOTTY;
	return -1;
}

/* Doorbell pages become ordinary memory. */
void *mmap(void *address, size_t length, int protection, int flags, int descriptor, off_t offset)
{
	if (descriptor >= 0 && descriptor == device_descriptor)
		return mmap(address, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return (void *)syscall(SYS_mmap, address, length, protection, flags, descriptor, offset);
}
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap"), nothrow, leaf));

static void get_context(struct ib_uverbs_get_context_resp *response)
{
	bool is_variable = fake_uverbs.driver == FAKE_BNXT_VARIABLE;

	response->async_fd = eventfd(0, EFD_CLOEXEC);
	response->num_comp_vectors = 1;
	if (fake_uverbs.driver == FAKE_MLX5)
		*(struct mlx5_ib_alloc_ucontext_resp *)(response + 1) =
			(struct mlx5_ib_alloc_ucontext_resp){.qp_tab_size = 1 << 17,
							     .bf_reg_size = 512,
							     .tot_bfregs = 16,
							     .cache_line_size = 64,
							     .max_sq_desc_sz = 1024,
							     .max_rq_desc_sz = 512,
							     .max_send_wqebb = 32768,
							     .max_recv_wr = 32768,
							     .max_srq_recv_wr = 32768,
							     .num_ports = 1,
							     .cqe_version = 1,
							     .response_length = 56,
							     .log_uar_size = 12,
							     .num_uars_per_page = 1};
	else
		*(struct bnxt_re_uctx_resp *)(response + 1) = (struct bnxt_re_uctx_resp){
			.max_qp = 65536,
			.pg_size = 4096,
			.cqe_sz = 32,
			.max_cqd = 1 << 20,
			.comp_mask = BNXT_RE_UCNTX_CMASK_HAVE_CCTX | BNXT_RE_UCNTX_CMASK_HAVE_MODE,
			.chip_id0 = is_variable ? 0x1760 : 0x1750,
			.mode = is_variable};
}

static void query_device(struct ib_uverbs_query_device_resp *response)
{
	*response = (struct ib_uverbs_query_device_resp){
		.vendor_id = devices[fake_uverbs.driver].vendor_id,
		.max_qp = 1 << 17,
		.max_qp_wr = 32768,
		.max_sge = devices[fake_uverbs.driver].max_sge,
		.max_cqe = 1 << 20,
		.max_srq = 1024,
		.max_srq_wr = 32767,
		.max_srq_sge = 6,
		.phys_port_cnt = 1};
}

/* Both drivers pass a queue's address as the first word of their data. */
static void create_cq(const struct ib_uverbs_create_cq *request,
		      struct ib_uverbs_create_cq_resp *response)
{
	struct bnxt_re_cq_resp *bnxt = (void *)(response + 1);

	assert_true(cq_count < CQ_COUNT_MAX);
	cqs[cq_count].address = request->driver_data[0];
	cqs[cq_count].cqe_count = request->cqe + (fake_uverbs.driver == FAKE_MLX5);
	response->cq_handle = cq_count++;
	response->cqe = request->cqe;
	if (fake_uverbs.driver != FAKE_MLX5)
		bnxt->phase = 1;
}

static void create_qp(const struct ib_uverbs_create_qp *request,
		      struct ib_uverbs_create_qp_resp *response)
{
	const struct mlx5_ib_create_qp *mlx5 = (const void *)request->driver_data;
	const struct bnxt_re_qp_req *bnxt = (const void *)request->driver_data;
	struct fake_qp *qp = &fake_uverbs.last_qp;

	fake_uverbs.qp_handle_count++;
	next_handle++;
	*response = (struct ib_uverbs_create_qp_resp){.qp_handle = next_handle,
						      .qpn = next_handle,
						      .max_send_wr = request->max_send_wr,
						      .max_send_sge = request->max_send_sge,
						      .max_inline_data = request->max_inline_data};
	if (!request->max_send_wr)
		return;
	*qp = (struct fake_qp){.number = response->qpn,
			       .send_queue = (void *)request->driver_data[0],
			       .completion_queue = (void *)cqs[request->send_cq_handle].address,
			       .cqe_count = cqs[request->send_cq_handle].cqe_count};
	if (fake_uverbs.driver == FAKE_MLX5) {
		((struct mlx5_ib_create_qp_resp *)(response + 1))->bfreg_index = 12;
		qp->user_handle = mlx5->uidx;
		qp->block_count = mlx5->sq_wqe_count;
		qp->doorbell_record = (const void *)mlx5->db_addr;
	} else {
		qp->user_handle = bnxt->qp_handle;
	}
}

/* Any other command succeeds with a response of zeros. */
static void execute_command(uint32_t command, const void *request, void *response)
{
	switch (command) {
	case COMMAND(GET_CONTEXT):
		get_context(response);
		break;
	case COMMAND(QUERY_DEVICE):
		query_device(response);
		break;
	case COMMAND(CREATE_COMP_CHANNEL):
		((struct ib_uverbs_create_comp_channel_resp *)response)->fd =
			eventfd(0, EFD_CLOEXEC);
		break;
	case COMMAND(CREATE_CQ):
		create_cq(request, response);
		break;
	case COMMAND(CREATE_QP):
		create_qp(request, response);
		break;
	case COMMAND(OPEN_QP):
		fake_uverbs.qp_handle_count++;
		break;
	case COMMAND(DESTROY_QP):
		fake_uverbs.qp_handle_count--;
		break;
	default:
		break;
	}
}

ssize_t write(int descriptor, const void *buffer, size_t length)
{
	const struct ib_uverbs_cmd_hdr *header = buffer;
	const void *request = header + 1;
	void *response;

	if (descriptor != device_descriptor)
		return syscall(SYS_write, descriptor, buffer, length);
	if (header->command == (COMMAND(FLAG_EXTENDED) | IB_USER_VERBS_EX_CMD_MODIFY_QP))
		return (ssize_t)length;
	if (header->command & COMMAND(FLAG_EXTENDED)) {
		errno = EOPNOTSUPP;
		return -1;
	}
	/* A request that has a response starts with its address. */
	if (header->out_words) {
		response = memset(*(void *const *)request, 0, header->out_words * sizeof(uint32_t));
		execute_command(header->command, request, response);
	}
	return (ssize_t)length;
}
