/*
 * Which port a process takes first. Each test makes a synthetic topology, hangs cards on it, and
 * hands it to the provider's hwloc as XML. Cards are named by one digit each.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <hwloc.h>

#include "node.h"

#define RANK_VARIABLE "OMPI_COMM_WORLD_LOCAL_RANK"
#define CARD_MARK "<info name=\"Card\" value=\""

static hwloc_topology_t machine;
static char xml_path[64];
static unsigned cards;
static const char *bound_to;
static unsigned binding_queries;
static struct mv_rails rails;

int hwloc_get_cpubind([[maybe_unused]] hwloc_topology_t topology, hwloc_cpuset_t set,
		      [[maybe_unused]] int flags)
{
	binding_queries++;
	return hwloc_bitmap_list_sscanf(set, bound_to);
}

static void make_machine(const char *description)
{
	unsetenv("HWLOC_XMLFILE");
	assert_int_equal(hwloc_topology_init(&machine), 0);
	assert_int_equal(hwloc_topology_set_synthetic(machine, description), 0);
	hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
	assert_int_equal(hwloc_topology_load(machine), 0);
}

static struct node_device *add_unplaced_card(void)
{
	char name[] = {(char)('0' + cards++), '\0'};

	return node_add_device(name, IBV_LINK_LAYER_INFINIBAND);
}

/* On the bus, but not in the topology. */
static struct node_device *add_unknown_card(void)
{
	struct node_device *card = add_unplaced_card();
	char address[32];

	snprintf(address, sizeof(address), "0000:1%.1s:00.0", card->device.name);
	node_place(card, address);
	return card;
}

static struct node_device *add_card(hwloc_obj_type_t type, unsigned index)
{
	struct node_device *card = add_unknown_card();
	hwloc_obj_t place = hwloc_get_obj_by_type(machine, type, index);

	hwloc_obj_add_info(type == HWLOC_OBJ_NUMANODE ? place->parent : place, "Card",
			   card->device.name);
	return card;
}

/* hwloc has no call that adds a device, so each card's mark is replaced in the text. */
static void write_xml(void)
{
	char *xml, *rest, *mark;
	FILE *file;
	int size, descriptor;

	snprintf(xml_path, sizeof(xml_path), P_tmpdir "/mpiverbs-topology.XXXXXX");
	descriptor = mkstemp(xml_path);
	assert_true(descriptor >= 0);
	file = fdopen(descriptor, "w");
	assert_non_null(file);
	assert_int_equal(hwloc_topology_export_xmlbuffer(machine, &xml, &size, 0), 0);
	for (rest = xml; (mark = strstr(rest, CARD_MARK)); rest = strchr(mark, '>') + 1)
		fprintf(file,
			"%.*s<object type=\"PCIDev\" pci_busid=\"0000:1%c:00.0\" "
			"pci_type=\"0207 [15b3:101b] [15b3:0007] 00\"/>",
			(int)(mark - rest), rest, mark[strlen(CARD_MARK)]);
	fputs(rest, file);
	assert_int_equal(fclose(file), 0);
	hwloc_free_xmlbuffer(machine, xml);
	setenv("HWLOC_XMLFILE", xml_path, 1);
}

static int clear(void **state)
{
	hwloc_topology_destroy(machine);
	unlink(xml_path);
	*xml_path = '\0';
	cards = binding_queries = 0;
	return node_clear(state);
}

/* The cards in the order that a process bound to these physical CPU numbers ranks them. */
static const char *order(const char *cpus, unsigned local_rank)
{
	static char names[MV_RAILS_MAX + 1];
	char rank[16];

	if (!*xml_path)
		write_xml();
	snprintf(rank, sizeof(rank), "%u", local_rank);
	setenv(RANK_VARIABLE, rank, 1);
	bound_to = cpus;
	assert_int_equal(take_survey(NULL), 0);
	rails = survey.rails;
	memset(names, 0, sizeof(names));
	for (unsigned i = 0; i < rails.count; i++)
		names[i] = *rails.rail[i].device;
	return names;
}

static void two_sockets_with_a_card_each(void **)
{
	make_machine("package:2 [numa] l3:1 core:4 pu:2");
	add_card(HWLOC_OBJ_PACKAGE, 0);
	add_card(HWLOC_OBJ_PACKAGE, 1);
	assert_string_equal(order("2-3", 1), "01");
	assert_int_equal(rails.common, 0);
	assert_string_equal(order("8", 0), "10");
	assert_int_equal(rails.common, 1);
	assert_string_equal(order("8-15", 0), "10");
	assert_string_equal(order("0-15", 0), "01");
	assert_string_equal(order("0-15", 1), "10");
}

static void sub_numa_clusters(void **)
{
	make_machine("package:2 group:2 [numa] core:2 pu:1");
	add_card(HWLOC_OBJ_NUMANODE, 0);
	add_card(HWLOC_OBJ_NUMANODE, 2);
	add_card(HWLOC_OBJ_NUMANODE, 3);
	assert_string_equal(order("3", 0), "012");
	assert_string_equal(order("4", 1), "120");
	assert_string_equal(order("7", 0), "210");
}

static void packages_inside_a_numa_node(void **)
{
	make_machine("group:2 [numa] package:2 core:2 pu:1");
	add_card(HWLOC_OBJ_NUMANODE, 1);
	add_card(HWLOC_OBJ_NUMANODE, 0);
	assert_string_equal(order("2-3", 0), "10");
	assert_string_equal(order("6", 1), "01");
}

static void interleaved_cpu_numbers(void **)
{
	make_machine("package:2 [numa] core:4 pu:1(indexes=0,2,4,6,1,3,5,7)");
	add_card(HWLOC_OBJ_PACKAGE, 0);
	add_card(HWLOC_OBJ_PACKAGE, 1);
	add_card(HWLOC_OBJ_PACKAGE, 1);
	assert_int_equal(*order("6", 0), '0');
	assert_string_equal(order("1", 0), "210");
	assert_string_equal(order("3", 0), "120");
}

static void restricted_cpuset(void **)
{
	hwloc_cpuset_t allowed = hwloc_bitmap_alloc();

	make_machine("package:2 group:2 [numa] core:2 pu:1");
	hwloc_bitmap_list_sscanf(allowed, "6-7");
	assert_int_equal(hwloc_topology_allow(machine, allowed, NULL, HWLOC_ALLOW_FLAG_CUSTOM), 0);
	hwloc_bitmap_free(allowed);
	add_card(HWLOC_OBJ_NUMANODE, 0);
	add_card(HWLOC_OBJ_NUMANODE, 2);
	assert_string_equal(order("6-7", 0), "10");
	assert_string_equal(order("7", 1), "10");
}

static void no_pci_data_keeps_the_listed_order(void **)
{
	make_machine("package:2 [numa] core:2 pu:1");
	add_unknown_card();
	add_unknown_card();
	assert_string_equal(order("1", 1), "01");
	assert_string_equal(order("0-3", 1), "01");
}

static void binding_outside_the_topology(void **)
{
	make_machine("package:2 [numa] core:2 pu:1");
	add_card(HWLOC_OBJ_PACKAGE, 1);
	add_card(HWLOC_OBJ_PACKAGE, 0);
	assert_string_equal(order("64", 1), "01");
}

static void hwloc_is_not_asked_about_one_card(void **)
{
	make_machine("package:2 [numa] core:2 pu:1");
	add_unplaced_card();
	add_card(HWLOC_OBJ_PACKAGE, 1);
	assert_string_equal(order("3", 0), "01");
	assert_int_equal(binding_queries, 0);
}

static void near_slow_card_is_not_first(void **)
{
	make_machine("package:2 [numa] core:2 pu:1");
	add_card(HWLOC_OBJ_PACKAGE, 0);
	add_card(HWLOC_OBJ_PACKAGE, 1)->port[0].active_speed = SPEED_200G;
	assert_string_equal(order("0", 0), "10");
	assert_string_equal(order("0-3", 1), "10");
}

static void ranks_spread_evenly(void **)
{
	unsigned by_core = 0, in_turn = 0, in_blocks = 0;
	char cpus[32];

	make_machine("package:2 [numa] core:8 pu:2");
	add_card(HWLOC_OBJ_PACKAGE, 0);
	add_card(HWLOC_OBJ_PACKAGE, 0);
	for (unsigned i = 0; i < 8; i++) {
		snprintf(cpus, sizeof(cpus), "%u-%u", 2 * i, 2 * i + 1);
		by_core += *order(cpus, 0) == '1';
		in_turn += *order("0-15", 2 * i) == '1';
		in_blocks += *order("0-15", i) == '1';
	}
	assert_int_equal(by_core, 4);
	assert_int_equal(in_turn, 4);
	assert_int_equal(in_blocks, 4);
}

static void common_rail_stays_among_many(void **)
{
	make_machine("package:2 [numa] core:4 pu:1");
	for (unsigned i = 0; i < 8; i++)
		add_card(HWLOC_OBJ_PACKAGE, i / 4);
	assert_string_equal(order("0", 0), "0123");
	assert_string_equal(order("4-7", 0), "4560");
	assert_int_equal(rails.common, 3);
}

#define TEST(name) cmocka_unit_test_teardown(name, clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(two_sockets_with_a_card_each),
		TEST(sub_numa_clusters),
		TEST(packages_inside_a_numa_node),
		TEST(interleaved_cpu_numbers),
		TEST(restricted_cpuset),
		TEST(no_pci_data_keeps_the_listed_order),
		TEST(binding_outside_the_topology),
		TEST(hwloc_is_not_asked_about_one_card),
		TEST(near_slow_card_is_not_first),
		TEST(ranks_spread_evenly),
		TEST(common_rail_stays_among_many),
	};

	return cmocka_run_group_tests(tests, node_clear, NULL);
}
