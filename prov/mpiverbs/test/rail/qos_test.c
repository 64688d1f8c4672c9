/* VLANs, partitions, service levels and DSCP: each holds on every rail, or is refused. */
#include <rdma/fabric.h>

#include "node.h"
#include "rail/qos.h"

#define A "a:1 (eth0, 10.0.0.1)"
#define A7 "a:1 (eth0.7, 10.7.0.1)"
#define A8 "a:1 (eth0.8, 10.8.0.1)"
#define B7 "b:1 (eth1.7, 10.7.1.1)"

static struct node_device *add_card_with_vlans(void)
{
	struct node_device *card = node_add_card("a", "eth0.8", "10.8.0.1/24");

	node_add_roce(card, "eth0.7", "10.7.0.1/24");
	node_add_roce(card, "eth0", "10.0.0.1/24");
	return card;
}

static void expect_blame(const char *culprit, const char *part)
{
	expect_fault(NULL, part);
	assert_string_equal(survey.culprit, culprit);
}

static const char *choose(uint32_t tclass, struct mv_qos *qos)
{
	char fault[256] = "";

	if (take_survey(NULL))
		fail_msg("%s: %s", survey.culprit, survey.fault);
	return mv_qos_choose(survey.rails.rail, &settings, tclass, qos, fault, sizeof(fault));
}

static void expect_qos(uint32_t tclass, int sl, int tos)
{
	struct mv_qos qos;

	assert_null(choose(tclass, &qos));
	assert_int_equal(qos.sl, sl);
	assert_int_equal(qos.tos, tos);
}

static void default_does_not_follow_table_order(void **)
{
	struct node_device *card;

	add_card_with_vlans();
	expect_rails(NULL, A);
	expect_rails("^eth0", A7);
	card = node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);
	node_add_ipoib(card, "child", 0x8001);
	node_add_address("child", "10.3.0.1/16");
	node_add_ipoib(card, "ib0", 0xffff);
	node_add_address("ib0", "10.2.0.1/16");
	expect_rails("ib", "ib:1 (ib0, 10.2.0.1)");
}

static void vlan_picks_addresses_and_ports(void **)
{
	add_card_with_vlans();
	node_add_roce(node_add_card("b", "eth1", "10.0.1.1/24"), "eth1.7", "10.7.1.1/24");
	node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);
	settings.vlan = 7;
	expect_rails(NULL, A7 " " B7);
	settings.vlan = 8;
	expect_rails(NULL, A8);
	assert_int_equal(survey.port[1].verdict, MV_PORT_OTHER_VLAN);
	expect_fault("a,b", "b:1 has no address on that VLAN");
	expect_fault("eth0.7", "a:1 has no address on that VLAN as FI_MPIVERBS_RAILS selects it");
	settings.pkey = 0xffff;
	expect_rails(NULL, A8 " ib:1 (GID fe80::3:1)");
	settings.pkey = MV_UNSET;
	settings.vlan = 9;
	expect_blame("VLAN", "[eth0.7 10.7.0.1/24 VLAN 7] [eth0.8 10.8.0.1/24 VLAN 8]");
}

static void default_pkey_is_a_full_members(void **)
{
	struct node_device *card = node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);

	take_survey(NULL);
	assert_int_equal(card->pkey_queries, 1);
	card->pkey[0] = 0x7fff;
	card->pkey[1] = 0x8000;
	card->pkey[2] = 0x0003;
	take_survey(NULL);
	assert_int_equal(survey.rails.rail[0].contact.pkey, 0x7fff);
	card->pkey[4] = 0x8005;
	take_survey(NULL);
	assert_int_equal(survey.rails.rail[0].contact.pkey, 0x8005);
}

static void pkey_picks_addresses_and_ports(void **)
{
	struct node_device *card = node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);

	card->pkey[1] = 0x0001;
	card->pkey[3] = 0x8001;
	node_add_ipoib(card, "ib0", 0xffff);
	node_add_address("ib0", "10.2.0.1/16");
	node_add_device("outside", IBV_LINK_LAYER_INFINIBAND);
	node_add_card("roce", "eth0", "10.0.0.1/24");
	settings.pkey = 0x0001;
	expect_rails(NULL, "ib:1 (GID fe80::1:1)");
	assert_int_equal(survey.rails.rail[0].contact.pkey, 0x8001);
	assert_int_equal(survey.port[1].verdict, MV_PORT_OTHER_PARTITION);
	expect_fault("ib0", "ib:1 is not in that partition");
	node_add_ipoib(card, "ib0.8001", 0x8001);
	node_add_address("ib0.8001", "10.3.0.1/16");
	expect_rails(NULL, "ib:1 (ib0.8001, 10.3.0.1)");
	settings.pkey = 0x8002;
	expect_blame("PKEY", "pkey 0xffff 0x0001 0x8001; outside:1");
}

static void settings_are_harmless_without_ports(void **)
{
	settings.vlan = settings.pkey = settings.sl = settings.dscp = 7;
	settings.transport = MV_TRANSPORT_XRC;
	expect_rails(NULL, "");
}

static void xrc_needs_every_rail(void **)
{
	add_card_with_vlans()->attributes.device_cap_flags = IBV_DEVICE_XRC;
	node_add_card("b", "eth1", "10.0.1.1/24");
	settings.transport = MV_TRANSPORT_XRC;
	expect_blame("TRANSPORT", "b:1 (eth1, 10.0.1.1) has no XRC");
	expect_rails("a", A);
}

static void infiniband_has_levels_and_no_dscp(void **)
{
	struct mv_qos qos;

	node_add_device("ib", IBV_LINK_LAYER_INFINIBAND);
	expect_qos(FI_TC_LOW_LATENCY, -1, -1);
	assert_non_null(choose(fi_tc_dscp_set(26), &qos));
	settings.sl = 15;
	expect_qos(FI_TC_UNSPEC, 15, -1);
	settings.dscp = 26;
	expect_blame("DSCP", "is InfiniBand");
}

static void dscp_must_hold_on_the_last_rail_too(void **)
{
	add_card_with_vlans();
	node_add_address("eth1", "10.0.1.1/24");
	node_add_gid(node_add_device("v1", IBV_LINK_LAYER_ETHERNET), "eth1", "10.0.1.1",
		     IBV_GID_TYPE_ROCE_V1);
	settings.dscp = 0;
	expect_blame("DSCP", "v1:1 (eth1, 10.0.1.1) is RoCE v1");
}

static void setting_comes_before_tclass(void **)
{
	struct mv_qos qos;

	add_card_with_vlans();
	expect_qos(FI_TC_UNSPEC, -1, -1);
	expect_qos(FI_TC_BEST_EFFORT, -1, -1);
	expect_qos(FI_TC_SCAVENGER, -1, 0x20);
	expect_qos(FI_TC_NETWORK_CTRL, -1, 0xc0);
	expect_qos(fi_tc_dscp_set(0), -1, 0);
	expect_qos(fi_tc_dscp_set(63), -1, 0xfc);
	assert_non_null(choose(fi_tc_dscp_set(64), &qos));
	assert_non_null(choose(FI_TC_NETWORK_CTRL + 1, &qos));
	assert_non_null(choose(26, &qos));
	settings.dscp = 26;
	expect_qos(FI_TC_SCAVENGER, -1, 104);
}

static void roce_level_needs_a_vlan(void **)
{
	add_card_with_vlans();
	settings.sl = 0;
	expect_qos(FI_TC_UNSPEC, 0, -1);
	settings.sl = 7;
	expect_blame("SL", "that interface is no VLAN");
	assert_contains(survey.fault, "VLAN 7]");
	settings.vlan = 7;
	expect_qos(FI_TC_UNSPEC, 7, -1);
	settings.sl = 8;
	expect_blame("SL", "0 to 7");
}

static void some_drivers_ignore_the_level(void **)
{
	struct node_device *card = add_card_with_vlans();

	settings.vlan = 7;
	settings.sl = 3;
	card->attributes.vendor_id = 0x8086;
	expect_blame("SL", "use FI_MPIVERBS_DSCP");
	card->attributes.vendor_id = 0xffffff;
	expect_blame("SL", "ip link set eth0.7 type vlan egress-qos-map 0:3");
	node_set_vlan_priority("eth0.7", 3);
	expect_qos(FI_TC_UNSPEC, 3, -1);
}

static void port_that_trusts_dscp_must_agree(void **)
{
	add_card_with_vlans();
	node_map_dscp("eth0", 26, 3);
	node_map_dscp("eth0", 48, 6);
	settings.vlan = 7;
	settings.sl = 3;
	expect_blame("SL", "FI_MPIVERBS_DSCP=26 gives priority 3");
	settings.dscp = 48;
	expect_blame("SL", "FI_MPIVERBS_DSCP=26 gives priority 3");
	settings.dscp = 26;
	expect_qos(FI_TC_UNSPEC, 3, 104);
	settings.sl = 5;
	expect_blame("SL", "maps none to 5");
}

#define TEST(name) cmocka_unit_test_teardown(name, node_clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(default_does_not_follow_table_order),
		TEST(vlan_picks_addresses_and_ports),
		TEST(default_pkey_is_a_full_members),
		TEST(pkey_picks_addresses_and_ports),
		TEST(settings_are_harmless_without_ports),
		TEST(xrc_needs_every_rail),
		TEST(infiniband_has_levels_and_no_dscp),
		TEST(dscp_must_hold_on_the_last_rail_too),
		TEST(setting_comes_before_tclass),
		TEST(roce_level_needs_a_vlan),
		TEST(some_drivers_ignore_the_level),
		TEST(port_that_trusts_dscp_must_agree),
	};

	return cmocka_run_group_tests(tests, node_clear, NULL);
}
