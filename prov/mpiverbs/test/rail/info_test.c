/*
 * fi_getinfo's answers on made-up nodes. Settings and rails are read once for a process, so each
 * kind of node has a process of its own.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../unit.h"
#include "api/address.h"
#include "api/info.h"
#include "base/log.h"
#include "base/settings.h"
#include "node.h"

#define API_VERSION FI_VERSION(1, 17)

static struct fi_info *hints, *info;
static char logged[2048];

int fi_log_enabled([[maybe_unused]] const struct fi_provider *provider,
		   [[maybe_unused]] enum fi_log_level level,
		   [[maybe_unused]] enum fi_log_subsys subsystem)
{
	return true;
}

void fi_log([[maybe_unused]] const struct fi_provider *provider,
	    [[maybe_unused]] enum fi_log_level level, [[maybe_unused]] enum fi_log_subsys subsystem,
	    [[maybe_unused]] const char *function, [[maybe_unused]] int line, const char *format,
	    ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(logged, sizeof(logged), format, arguments);
	va_end(arguments);
}

static bool bus_is_hidden;

int faccessat([[maybe_unused]] int folder, const char *path, [[maybe_unused]] int mode,
	      [[maybe_unused]] int flags)
{
	return bus_is_hidden || strcmp(path, "/sys/bus/pci/devices/0000:3b:00.0") != 0 ? -1 : 0;
}

static int renew(void **)
{
	fi_freeinfo(hints);
	hints = fi_allocinfo();
	return !hints;
}

static int ask(const char *node, const char *service, uint64_t flags)
{
	fi_freeinfo(info);
	*logged = '\0';
	return mv_getinfo(API_VERSION, node, service, flags | FI_NUMERICHOST, hints, &info);
}

static void expect_answer(void)
{
	if (ask(NULL, NULL, 0))
		fail_msg("%s", logged);
}

static void expect_refusal(const char *node, uint64_t flags, const char *reason)
{
	assert_int_equal(ask(node, NULL, flags), -FI_ENODATA);
	assert_null(info);
	assert_contains(logged, reason);
	renew(NULL);
}

static void expect_address(const void *address, size_t size, const char *expected)
{
	char text[MV_NAME_TEXT_SIZE];
	struct mv_name name;

	assert_int_equal(size, mv_address_size(info->addr_format, NULL));
	assert_int_equal(mv_address_to_name(info->addr_format, address, &name), 0);
	assert_string_equal(mv_name_text(&name, text), expected);
}

static void expect_source(const char *node, const char *service, uint64_t flags, const char *source)
{
	if (ask(node, service, flags))
		fail_msg("%s", logged);
	expect_address(info->src_addr, info->src_addrlen, source);
}

static void hint_address(void **address, size_t *size, uint32_t format, const struct mv_name *name)
{
	*address = malloc(MV_ADDRESS_SIZE_MAX);
	*size = mv_address_from_name(format, name, *address, MV_ADDRESS_SIZE_MAX);
}

static void hint_source(const char *address)
{
	struct mv_contact contact = node_contact(address, 5);
	struct mv_name name;

	mv_name_from_contact(&name, &contact);
	hint_address(&hints->src_addr, &hints->src_addrlen, FI_SOCKADDR, &name);
}

static void probes_are_refused_in_silence(void **)
{
	hints->ep_attr->type = FI_EP_MSG;
	assert_int_equal(ask(NULL, NULL, UINT64_C(1) << 59), -FI_ENODATA);
	assert_string_equal(logged, "");
}

static void mpich_can_ask_for_what_it_was_offered(void **)
{
	struct fi_info *offer;

	assert_int_equal(mv_getinfo(API_VERSION, NULL, NULL, 0, NULL, &offer), 0);
	assert_int_equal(offer->domain_attr->threading, FI_THREAD_DOMAIN);
	assert_int_equal(offer->caps & MV_CAPS_ON_REQUEST, 0);
	hints->caps = offer->caps;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT | offer->domain_attr->mr_mode;
	expect_answer();
	assert_int_equal(info->caps, offer->caps);
	assert_int_equal(info->tx_attr->op_flags, hints->tx_attr->op_flags);
	fi_freeinfo(hints);
	hints = offer;
	expect_answer();
}

static void hints_may_lack_attributes(void **)
{
	struct fi_info bare = {.caps = FI_TAGGED}, *answer;

	assert_int_equal(mv_getinfo(API_VERSION, NULL, NULL, 0, &bare, &answer), 0);
	assert_int_equal(answer->domain_attr->threading, FI_THREAD_SAFE);
	assert_int_equal(answer->domain_attr->mr_mode, 0);
	assert_int_equal(answer->tx_attr->op_flags, FI_INJECT_COMPLETE);
	assert_int_equal(answer->tx_attr->inject_size, 4096);
	fi_freeinfo(answer);
}

static void only_requested_caps_are_granted(void **)
{
	const uint64_t primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
	const uint64_t shown = primary | FI_SEND | FI_RECV | FI_SOURCE;

	hints->caps = FI_TAGGED | FI_RECV | FI_SOURCE;
	expect_answer();
	assert_int_equal(info->caps & shown, hints->caps);
	assert_int_equal(info->tx_attr->caps & shown, FI_TAGGED);
	hints->caps = FI_MSG | FI_TAGGED;
	hints->tx_attr->caps = FI_MSG;
	expect_answer();
	assert_int_equal(info->tx_attr->caps & shown, FI_MSG | FI_SEND);
	assert_int_equal(info->rx_attr->caps & shown, FI_MSG | FI_TAGGED | FI_RECV);
}

static void hints_are_echoed(void **)
{
	hints->tx_attr->inject_size = MV_INJECT_SIZE_MAX;
	hints->rx_attr->size = MV_QUEUE_SIZE_MAX;
	hints->tx_attr->tclass = hints->domain_attr->tclass = FI_TC_BULK_DATA;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->domain_attr->name = strdup("b");
	hints->ep_attr->auth_key = (uint8_t *)strdup("secret");
	hints->ep_attr->auth_key_size = 6;
	expect_answer();
	assert_int_equal(info->tx_attr->inject_size, MV_INJECT_SIZE_MAX);
	assert_int_equal(info->rx_attr->size, MV_QUEUE_SIZE_MAX);
	assert_int_equal(info->tx_attr->size, MV_QUEUE_SIZE);
	assert_int_equal(info->tx_attr->tclass & info->domain_attr->tclass, FI_TC_BULK_DATA);
	assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	assert_string_equal(info->domain_attr->name, "b");
	assert_int_equal(info->ep_attr->auth_key_size, 6);
	assert_memory_equal(info->ep_attr->auth_key, "secret", 6);
}

static void each_refusal_names_its_cause(void **)
{
	hints->caps = FI_MSG | FI_MULTICAST;
	expect_refusal(NULL, 0, "FI_MULTICAST");
	hints->caps = FI_MSG | FI_SOURCE_ERR;
	expect_refusal(NULL, 0, "needs FI_SOURCE");
	hints->caps = FI_RMA;
	expect_refusal(NULL, 0, "FI_RMA");
	hints->ep_attr->type = FI_EP_MSG;
	expect_refusal(NULL, 0, "FI_EP_RDM");
	hints->rx_attr->msg_order = FI_ORDER_SAW;
	expect_refusal(NULL, 0, "FI_ORDER_SAW");
	hints->tx_attr->op_flags = FI_COMMIT_COMPLETE;
	expect_refusal(NULL, 0, "op_flags");
	hints->tx_attr->inject_size = MV_INJECT_SIZE_MAX + 1;
	expect_refusal(NULL, 0, "tx_attr->inject_size is 8193");
	hints->domain_attr->auth_key_size = MV_AUTH_KEY_SIZE_MAX + 1;
	expect_refusal(NULL, 0, "auth_key_size");
	hints->domain_attr->name = strdup("shm");
	expect_refusal(NULL, 0, "domain \"shm\"");
	hints->fabric_attr->name = strdup("IB-1234");
	expect_refusal(NULL, 0, "IB-1234");
	hints->addr_format = FI_ADDR_STR;
	expect_refusal(NULL, 0, "address format");
}

static void nic_outlives_the_original(void **)
{
	char text[4096] = "before\n";
	struct fi_info *copy;

	expect_answer();
	copy = fi_dupinfo(info);
	expect_answer();
	assert_string_equal(copy->domain_attr->name, "a");
	assert_string_equal(copy->nic->device_attr->name, "a");
	assert_int_equal(copy->nic->bus_attr->bus_type, FI_BUS_PCI);
	assert_int_equal(copy->nic->bus_attr->attr.pci.bus_id, 0x3b);
	assert_int_equal(copy->nic->link_attr->mtu, 1024);
	assert_int_equal(copy->nic->link_attr->speed, 100000000000);
	copy->nic->fid.ops->tostr(&copy->nic->fid, text, sizeof(text));
	assert_contains(text, "before\n    nic:\n");
	assert_contains(text, "0000:3b:00.0");
	fi_freeinfo(copy);
}

static void hidden_bus_is_not_shown(void **)
{
	bus_is_hidden = true;
	expect_answer();
	bus_is_hidden = false;
	assert_int_equal(info->nic->bus_attr->bus_type, FI_BUS_UNSPEC);
}

static void source_is_the_rail_that_reaches(void **)
{
	expect_source("10.0.1.9", "80", 0, "10.0.1.1");
	assert_int_equal(info->addr_format, FI_SOCKADDR_IN);
	expect_address(info->dest_addr, info->dest_addrlen, "10.0.1.9:80");
	expect_source("10.9.9.9", "80", 0, "10.0.0.1");
	expect_source("fd00::9", "80", 0, "fd00::1");
	assert_int_equal(info->addr_format, FI_SOCKADDR_IN6);
	expect_source(NULL, "80", FI_SOURCE, "10.0.0.1:80");
	assert_null(info->dest_addr);
	hints->addr_format = FI_SOCKADDR_IN6;
	expect_source(NULL, NULL, 0, "fd00::1");
	hints->addr_format = FI_SOCKADDR_IB;
	expect_refusal(NULL, 0, "no rail has an address");
}

static void given_source_must_be_ours(void **)
{
	expect_source("10.0.1.1", "80", FI_SOURCE, "10.0.1.1:80");
	expect_source("192.0.2.1", NULL, FI_SOURCE, "192.0.2.1");
	expect_refusal("10.0.1.2", FI_SOURCE, "10.0.1.2 is no rail's address");
	hint_source("10.0.0.1");
	expect_source("10.0.1.9", "80", 0, "10.0.0.1:5");
	hints->src_addrlen--;
	expect_refusal(NULL, 0, "too few");
	hint_source("127.0.0.1");
	expect_refusal("10.0.1.9", 0, "reaches only this node");
}

static void native_destination_is_kept(void **)
{
	struct mv_name server;

	assert_int_equal(mv_name_create(&server), 0);
	server.host++;
	server.contact[0] = node_contact("10.0.0.2", 9);
	hint_address(&hints->dest_addr, &hints->dest_addrlen, FI_ADDR_MPIVERBS, &server);
	expect_answer();
	assert_int_equal(info->addr_format, FI_ADDR_MPIVERBS);
	assert_memory_equal(info->dest_addr, &server, sizeof(server));
	assert_int_equal(((struct mv_name *)info->src_addr)->token, 0);
	hints->addr_format = FI_ADDR_MPIVERBS;
	expect_refusal("10.0.0.2", 0, "needs a sockaddr format");
}

static void without_a_rail_only_by_name(void **)
{
	expect_refusal(NULL, 0, "no RDMA device");
	setenv("FI_PROVIDER", "^tcp,mpiverbs", 1);
	expect_refusal(NULL, 0, "FI_PROVIDER=mpiverbs");
	setenv("FI_PROVIDER", "mpiverbs2", 1);
	expect_refusal(NULL, 0, "FI_PROVIDER=mpiverbs");
	hints->fabric_attr->prov_name = strdup("mpiverbs");
	expect_answer();
	assert_string_equal(info->domain_attr->name, "shm");
	assert_true(info->caps & FI_REMOTE_COMM);
	assert_null(info->nic);
}

static void without_a_rail_only_this_node(void **)
{
	setenv("FI_PROVIDER", "tcp,MPIverbs", 1);
	expect_source(NULL, "80", FI_SOURCE, "127.0.0.1:80");
	expect_source("192.0.2.1", "80", FI_SOURCE, "192.0.2.1:80");
	expect_source("192.0.2.1", "80", 0, "127.0.0.1");
	expect_source("::1", "80", 0, "::1");
	expect_refusal("192.0.2.2", 0, "no RDMA port was found: this node has no RDMA device");
}

static void without_shm_nothing_is_left(void **)
{
	setenv("FI_MPIVERBS_SHM", "off", 1);
	hints->fabric_attr->prov_name = strdup("mpiverbs");
	expect_refusal(NULL, 0, "FI_MPIVERBS_SHM is off");
}

static void without_shm_loopback_is_refused(void **)
{
	setenv("FI_MPIVERBS_SHM", "off", 1);
	node_add_card("a", "eth0", "10.0.0.1/24");
	expect_refusal("127.0.0.1", FI_SOURCE, "no rail's address");
	expect_refusal("127.0.0.1", 0, "no rail can reach 127.0.0.1");
}

static void wrong_device_is_said_once(void **)
{
	int terminal = dup(STDERR_FILENO), first, second;
	FILE *capture = tmpfile();
	char said[2048] = "";

	assert_true(terminal >= 0 && capture);
	setenv("FI_MPIVERBS_RAILS", "mlx5_9", 1);
	node_add_card("a", "eth0", "10.0.0.1/24");
	dup2(fileno(capture), STDERR_FILENO);
	first = ask(NULL, NULL, 0);
	second = ask(NULL, NULL, 0);
	dup2(terminal, STDERR_FILENO);
	assert_true(first == -FI_EINVAL && second == -FI_EINVAL);
	assert_true(pread(fileno(capture), said, sizeof(said) - 1, 0) > 0);
	assert_contains(said, "FI_MPIVERBS_RAILS=\"mlx5_9\"");
	assert_contains(said, "a:1 [eth0 10.0.0.1/24]");
	assert_string_equal(strchr(said, '\n'), "\n");
	fclose(capture);
}

static int add_three_rails(void **)
{
	node_place(node_add_card("a", "eth0", "10.0.0.1/24"), "0000:3b:00.0");
	node_add_card("b", "eth1", "10.0.1.1/24");
	node_add_card("c", "eth2", "fd00::1/64");
	return 0;
}

#define TEST(name) cmocka_unit_test_setup(name, renew)

static const struct CMUnitTest with_rails[] = {
	TEST(probes_are_refused_in_silence),
	TEST(mpich_can_ask_for_what_it_was_offered),
	TEST(hints_may_lack_attributes),
	TEST(only_requested_caps_are_granted),
	TEST(hints_are_echoed),
	TEST(each_refusal_names_its_cause),
	TEST(nic_outlives_the_original),
	TEST(hidden_bus_is_not_shown),
	TEST(source_is_the_rail_that_reaches),
	TEST(given_source_must_be_ours),
	TEST(native_destination_is_kept),
};

static const struct CMUnitTest alone[][1] = {
	{TEST(without_a_rail_only_by_name)}, {TEST(without_a_rail_only_this_node)},
	{TEST(without_shm_nothing_is_left)}, {TEST(without_shm_loopback_is_refused)},
	{TEST(wrong_device_is_said_once)},
};

int main(void)
{
	bool failed = false;

	clear_environment();
	mv_settings_define();
	node_add_address("mgmt0", "192.0.2.1/24");
	for (size_t i = 0; i < MV_COUNT(alone); i++) {
		pid_t child = fork();
		int status;

		if (!child)
			return cmocka_run_group_tests_name("alone", alone[i], NULL, node_clear);
		failed |= child < 0 || waitpid(child, &status, 0) < 0 || status;
	}
	return cmocka_run_group_tests(with_rails, add_three_rails, node_clear) || failed;
}
