/* Which ports become rails, with which address, and what FI_MPIVERBS_RAILS makes of that. */
#include <errno.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "node.h"

static void no_device(void **)
{
	expect_rails(NULL, "");
	assert_string_equal(survey.rails.absence, "this node has no RDMA device");
	expect_rails("^10.0.0.0/8", "");
	expect_fault("mlx5_0", "This node has no RDMA device");
}

static void each_port_left_out_has_its_reason(void **)
{
	static const enum mv_port_verdict verdicts[] = {
		MV_PORT_IWARP, MV_PORT_NO_RC,	   MV_PORT_NO_SRQ,     MV_PORT_UNREADABLE,
		MV_PORT_DOWN,  MV_PORT_NO_MANAGER, MV_PORT_NO_ADDRESS,
	};

	node_add_card("a", "eth0", "10.0.0.1/24")->device.transport_type = IBV_TRANSPORT_IWARP;
	node_add_card("b", "eth1", "10.0.1.1/24")->device.transport_type =
		IBV_TRANSPORT_UNSPECIFIED;
	node_add_card("c", "eth2", "10.0.2.1/24")->attributes.max_srq = 0;
	node_add_card("d", "eth3", "10.0.3.1/24")->open_error = EACCES;
	node_add_card("e", "eth4", "10.0.4.1/24")->port[0].state = IBV_PORT_DOWN;
	node_add_device("f", IBV_LINK_LAYER_INFINIBAND)->port[0].state = IBV_PORT_INIT;
	node_add_roce(node_add_card("g", "eth6", "fe80::1/64"), "eth6", "169.254.3.4/16");
	expect_rails(NULL, "");
	assert_int_equal(survey.ports, MV_COUNT(verdicts));
	for (size_t i = 0; i < MV_COUNT(verdicts); i++)
		assert_int_equal(survey.port[i].verdict, verdicts[i]);
	assert_contains(survey.rails.absence, "d cannot be opened or queried (Permission denied)");
	assert_contains(survey.rails.absence, "e:1 is down");
}

static void roce_prefers_v2_then_ipv4(void **)
{
	struct node_device *card = node_add_card("roce", "eth0", "fe80::1/64");

	node_add_address("eth0", "10.9.0.1/16");
	node_add_gid(card, "eth0", "10.9.0.1", IBV_GID_TYPE_ROCE_V1);
	expect_rails(NULL, "roce:1 (eth0, 10.9.0.1)");
	assert_false(survey.rails.rail[0].routable);
	node_add_roce(card, "eth0", "fd00::1/64");
	expect_rails(NULL, "roce:1 (eth0, fd00::1)");
	node_add_roce(card, "eth0:1", "10.1.0.1/20");
	expect_rails(NULL, "roce:1 (eth0, 10.1.0.1)");
	assert_true(survey.rails.rail[0].routable);
	assert_int_equal(survey.rails.rail[0].prefix, 20);
}

static void gid_of_another_namespace_is_not_used(void **)
{
	struct node_device *card = node_add_device("roce", IBV_LINK_LAYER_ETHERNET);

	node_add_gid(card, NULL, "10.0.0.1", IBV_GID_TYPE_ROCE_V2);
	node_add_gid(card, "eth0", "10.0.0.2", IBV_GID_TYPE_ROCE_V2);
	node_add_address("eth1", "10.0.0.2/24");
	expect_rails(NULL, "");
}

static void infiniband_uses_ipoib_or_else_its_gid(void **)
{
	struct node_device *card = node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);
	const struct mv_contact *contact = &survey.rails.rail[0].contact;

	node_add_ipoib(card, "ib0", 0xffff);
	node_add_address("ib0", "fe80::5/64");
	expect_rails(NULL, "ib:1 (GID fe80::1:1)");
	assert_int_equal(contact->family, MV_FAMILY_GID);
	assert_int_equal(contact->lid, 11);
	assert_int_equal(contact->pkey, 0xffff);
	node_add_address("ib0", "10.2.0.1/16");
	node_add_ipoib(card, "ib0.8001", 0x8001);
	node_add_address("ib0.8001", "10.3.0.1/16");
	node_add_device("other", IBV_LINK_LAYER_INFINIBAND);
	expect_rails(NULL, "ib:1 (ib0, 10.2.0.1) other:1 (GID fe80::2:1)");
	expect_rails("ib0.8001", "ib:1 (ib0.8001, 10.3.0.1)");
	assert_int_equal(contact->pkey, 0x8001);
	expect_rails("^ib0,ib0.8001", "other:1 (GID fe80::2:1)");
	expect_rails("fe80::1:1", "ib:1 (GID fe80::1:1)");
}

static void mixed_card_is_listed_truthfully(void **)
{
	struct node_device *card = node_add_device("mlx4_0", IBV_LINK_LAYER_INFINIBAND);
	const struct mv_rail *rail = survey.rails.rail;

	node_add_port(card, IBV_LINK_LAYER_ETHERNET);
	node_add_roce(card, "eth0", "10.0.0.1/24");
	node_place(card, "0001:3b:02.1");
	card->port[1].active_speed = SPEED_40G;
	expect_rails("mlx4_0:1", "mlx4_0:1 (GID fe80::1:1)");
	assert_true(rail->contact.infiniband && rail->contact.mtu == IBV_MTU_4096);
	assert_int_equal(rail->megabits, 100000);
	expect_rails("mlx4_0:2", "mlx4_0:2 (eth0, 10.0.0.1)");
	assert_true(!rail->contact.infiniband && rail->contact.mtu == IBV_MTU_1024);
	assert_int_equal(rail->megabits, 40000);
	assert_true(rail->pci.known && rail->pci.domain == 1 && rail->pci.bus == 0x3b &&
		    rail->pci.device == 2 && rail->pci.function == 1);
}

static void working_fast_port_comes_first(void **)
{
	node_add_card("slow", "eth0", "10.0.0.1/24")->port[0].active_speed = SPEED_40G;
	node_add_card("down", "eth1", "10.0.1.1/24")->port[0].state = IBV_PORT_DOWN;
	node_add_roce(node_add_card("fast", "eth2", "fe80::1/64"), "eth2", "10.0.2.1/24");
	expect_rails(NULL, "fast:1 (eth2, 10.0.2.1) slow:1 (eth0, 10.0.0.1)");
	assert_int_equal(survey.rails.common, 0);
}

#define A "a:1 (eth0, 10.0.0.1)"
#define A_VLAN "a:1 (eth0.7, 10.7.0.1)"
#define B "b:1 (eth1, 10.0.1.1)"
#define C "c:1 (eth2, fd00::1)"

static void add_three_cards(void)
{
	node_add_address("docker0", "172.17.0.1/16");
	node_add_roce(node_add_card("a", "eth0", "10.0.0.1/24"), "eth0.7", "10.7.0.1/24");
	node_add_card("b", "eth1", "10.0.1.1/24");
	node_add_card("c", "eth2", "fd00::1/64");
	node_add_card("down", "eth3", "10.0.3.1/24")->port[0].state = IBV_PORT_DOWN;
}

static void selection_picks_and_orders(void **)
{
	add_three_cards();
	expect_rails(NULL, A " " B " " C);
	expect_rails("b", B);
	expect_rails(" C:1 , a,", C " " A);
	expect_rails("eth1 eth0.7", B " " A_VLAN);
	expect_rails("10.0.0.0/23", A " " B);
	expect_rails("10.7.0.1,fd00::/8", A_VLAN " " C);
	expect_rails("down,b", B);
	assert_int_equal(survey.port[0].verdict, MV_PORT_NOT_SELECTED);
}

static void selection_excludes(void **)
{
	add_three_cards();
	expect_rails("^a", B " " C);
	expect_rails("^a,b", C);
	expect_rails("^ a, ^b", C);
	expect_rails("^eth0", A_VLAN " " B " " C);
	expect_rails("10.0.0.0/8,^b", A);
	expect_rails("^docker0,192.168.0.0/16", A " " B " " C);
}

static void wrong_selection_says_what_exists(void **)
{
	static const char *const wrong[] = {
		"z",	       "a:2",	    "a:",	 "docker0",	   "10.0.0.0/33",
		"10.0.0.0/-1", "10.0.0.0/", "10.0.0/24", "192.168.0.0/16", "^z",
	};

	add_three_cards();
	for (size_t i = 0; i < MV_COUNT(wrong); i++)
		expect_fault(wrong[i], "matches no RDMA port");
	expect_fault("a,mlx5_9", "\"mlx5_9\" matches no");
	assert_contains(survey.fault, "a:1 [eth0 10.0.0.1/24] [eth0.7 10.7.0.1/24 VLAN 7]; b:1");
	expect_fault("down", "down:1 [eth3 10.0.3.1/24], which is down");
	expect_fault("^a,b,c", "leaves no usable port");
	expect_fault(",", "names nothing");
	expect_fault("^", "names nothing");
}

static int reach(unsigned rail, const char *address)
{
	struct mv_contact contact = node_contact(address, 7);

	return mv_rail_reach(&survey.rails.rail[rail], &contact);
}

static void reach_follows_subnets(void **)
{
	struct node_device *v1 = node_add_device("v1", IBV_LINK_LAYER_ETHERNET);
	struct mv_contact contact;

	node_add_address("eth0", "10.0.0.1/24");
	node_add_gid(v1, "eth0", "10.0.0.1", IBV_GID_TYPE_ROCE_V1);
	node_add_card("v2", "eth1", "10.1.16.1/20");
	assert_int_equal(take_survey(NULL), 0);
	assert_int_equal(reach(0, "10.0.0.9"), MV_REACH_SUBNET);
	assert_int_equal(reach(0, "10.0.1.9"), MV_REACH_NEVER);
	assert_int_equal(reach(1, "10.1.16.1"), MV_REACH_SELF);
	assert_int_equal(reach(1, "10.1.31.255"), MV_REACH_SUBNET);
	assert_int_equal(reach(1, "10.1.32.0"), MV_REACH_ROUTED);
	assert_int_equal(reach(1, "127.0.0.1"), MV_REACH_NEVER);
	assert_int_equal(reach(1, "fd00::1"), MV_REACH_NEVER);
	contact = survey.rails.rail[1].contact;
	contact.address[3]++;
	assert_ptr_equal(mv_rails_best(&survey.rails, &contact), &survey.rails.rail[1]);
	contact.infiniband = true;
	assert_null(mv_rails_best(&survey.rails, &contact));
}

static void reach_follows_gid_prefix_and_partition(void **)
{
	const struct mv_rail *rail = survey.rails.rail;
	struct mv_contact contact;

	node_add_device("a", IBV_LINK_LAYER_INFINIBAND);
	node_add_device("b", IBV_LINK_LAYER_INFINIBAND);
	assert_int_equal(take_survey(NULL), 0);
	contact = rail[1].contact;
	contact.pkey = 0x7fff;
	assert_int_equal(mv_rail_reach(rail, &contact), MV_REACH_SUBNET);
	survey.rails.rail[0].contact.pkey = 0x7fff;
	assert_int_equal(mv_rail_reach(rail, &contact), MV_REACH_NEVER);
	contact.pkey = 0xffff;
	contact.address[7] = 1;
	assert_int_equal(mv_rail_reach(rail, &contact), MV_REACH_ROUTED);
	contact.pkey = 0x8001;
	assert_int_equal(mv_rail_reach(rail, &contact), MV_REACH_NEVER);
}

#define TEST(name) cmocka_unit_test_teardown(name, node_clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_device),
		TEST(each_port_left_out_has_its_reason),
		TEST(roce_prefers_v2_then_ipv4),
		TEST(gid_of_another_namespace_is_not_used),
		TEST(infiniband_uses_ipoib_or_else_its_gid),
		TEST(mixed_card_is_listed_truthfully),
		TEST(working_fast_port_comes_first),
		TEST(selection_picks_and_orders),
		TEST(selection_excludes),
		TEST(wrong_selection_says_what_exists),
		TEST(reach_follows_subnets),
		TEST(reach_follows_gid_prefix_and_partition),
	};

	return cmocka_run_group_tests(tests, node_clear, NULL);
}
