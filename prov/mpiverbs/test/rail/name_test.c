/* Names, and their conversion to and from the user's addresses. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include <infiniband/ib.h>
#include <rdma/fabric.h>

#include "api/address.h"
#include "node.h"

static const struct mv_rails no_rails;

static void native_names_are_unique_and_local(void **)
{
	struct mv_name one, two;
	char text[MV_NAME_TEXT_SIZE];

	assert_int_equal(mv_name_create(&one), 0);
	assert_int_equal(mv_name_create(&two), 0);
	assert_null(mv_name_fault(&one));
	assert_true(one.token != two.token);
	assert_true(mv_name_is_local(&two, &no_rails));
	assert_contains(mv_name_text(&two, text), "of this node");
	two.host++;
	assert_false(mv_name_is_local(&two, &no_rails));
	assert_contains(mv_name_text(&two, text), "of host");
}

static void damaged_names_are_refused(void **)
{
	struct mv_name name[6], read;

	for (size_t i = 0; i < MV_COUNT(name); i++)
		assert_int_equal(mv_name_create(&name[i]), 0);
	name[0].magic = 0;
	name[1].version++;
	name[2].token = 0;
	name[3].flags = 0x80;
	name[4].contact[1].family = MV_FAMILY_GID + 1;
	name[5].flags = MV_NAME_SOCKADDR;
	for (size_t i = 0; i < MV_COUNT(name); i++)
		assert_int_equal(mv_address_to_name(FI_ADDR_MPIVERBS, &name[i], &read), -FI_EINVAL);
}

static bool is_local(const char *address)
{
	struct mv_contact contact = node_contact(address, 1);
	struct mv_name name;

	mv_name_from_contact(&name, &contact);
	return mv_name_is_local(&name, &no_rails);
}

static void sockaddr_names_are_local_by_address(void **)
{
	node_add_address("eth0", "192.0.2.1/24");
	assert_true(is_local("127.3.2.1"));
	assert_true(is_local("::1"));
	assert_true(is_local("192.0.2.1"));
	assert_false(is_local("192.0.2.2"));
	assert_false(is_local("c000:201::"));
}

/* The listener knows more of its port than the address tells a peer. */
static void expect_round_trip(struct mv_contact contact, uint32_t format, size_t size,
			      const char *shown)
{
	char unaligned[1 + MV_ADDRESS_SIZE_MAX], text[MV_NAME_TEXT_SIZE];
	struct mv_name own, read;

	contact.mtu = IBV_MTU_4096;
	contact.lid = 9;
	mv_name_from_contact(&own, &contact);
	assert_int_equal(mv_address_from_name(format, &own, unaligned + 1, size), size);
	assert_int_equal(mv_address_size(format, NULL), size);
	assert_int_equal(mv_address_size(FI_SOCKADDR, unaligned + 1), size);
	assert_int_equal(mv_address_to_name(FI_SOCKADDR, unaligned + 1, &read), 0);
	assert_int_equal(read.token, own.token);
	assert_null(mv_name_fault(&read));
	assert_string_equal(mv_name_text(&read, text), shown);
	contact.port++;
	mv_name_from_contact(&read, &contact);
	assert_true(read.token != own.token);
}

static void every_family_survives_the_door(void **)
{
	struct mv_contact gid = node_contact("fe80::2:1", 7);

	gid.family = MV_FAMILY_GID;
	expect_round_trip(node_contact("10.0.0.1", 9228), FI_SOCKADDR_IN, 16, "10.0.0.1:9228");
	expect_round_trip(node_contact("fd00::1", 80), FI_SOCKADDR_IN6, 28, "[fd00::1]:80");
	expect_round_trip(gid, FI_SOCKADDR_IB, 48, "[fe80::2:1]:7");
}

static void service_id_is_rdmacm_s(void **)
{
	struct mv_contact contact = {.family = MV_FAMILY_GID, .pkey = 0x8001};
	struct sockaddr_storage storage;
	struct sockaddr_ib ib;

	mv_contact_to_sockaddr(&contact, &storage);
	memcpy(&ib, &storage, sizeof(ib));
	assert_int_equal(be64toh(ib.sib_sid_mask), ~UINT64_C(0xffff));
	contact.port = htons(0x1234);
	mv_contact_to_sockaddr(&contact, &storage);
	memcpy(&ib, &storage, sizeof(ib));
	assert_int_equal(be64toh(ib.sib_sid), 0x01061234);
	assert_int_equal(ib.sib_sid_mask, UINT64_MAX);
	assert_int_equal(ntohs(ib.sib_pkey), 0x8001);
}

static void short_buffer_gets_a_part(void **)
{
	uint8_t buffer[4] = {0, 0, 0, 0xee};
	struct mv_name name;

	assert_int_equal(mv_name_create(&name), 0);
	assert_int_equal(mv_address_from_name(FI_ADDR_MPIVERBS, &name, NULL, 0), sizeof(name));
	assert_int_equal(mv_address_from_name(FI_ADDR_MPIVERBS, &name, buffer, 3), sizeof(name));
	assert_memory_equal(buffer, &name, 3);
	assert_int_equal(buffer[3], 0xee);
}

static void wrong_family_is_refused(void **)
{
	struct sockaddr_in in = {};
	struct mv_name name;

	assert_int_equal(mv_address_to_name(FI_SOCKADDR_IN, &in, &name), -FI_EINVAL);
	assert_int_equal(mv_address_to_name(FI_SOCKADDR_IN, NULL, &name), -FI_EINVAL);
	assert_int_equal(mv_address_size(FI_SOCKADDR, &in), 0);
	in.sin_family = AF_INET6;
	assert_int_equal(mv_address_to_name(FI_SOCKADDR_IN, &in, &name), -FI_EINVAL);
	assert_int_equal(mv_address_size(FI_ADDR_STR, "fi_sockaddr_in://"), 0);
}

static const char *resolved(const char *node, const char *service, uint64_t flags, uint32_t format)
{
	static char text[MV_CONTACT_TEXT_SIZE];
	struct mv_contact contact;

	if (mv_address_resolve(node, service, flags | FI_NUMERICHOST, format, &contact))
		return "refused";
	assert_true(format == FI_SOCKADDR || format == mv_address_format(&contact));
	return mv_contact_text(&contact, text);
}

static void nodes_and_services_resolve(void **)
{
	assert_string_equal(resolved("10.0.0.1", "65535", 0, FI_SOCKADDR), "10.0.0.1:65535");
	assert_string_equal(resolved(NULL, "80", 0, FI_SOCKADDR), "127.0.0.1:80");
	assert_string_equal(resolved(NULL, "80", FI_SOURCE, FI_SOCKADDR_IN6), "[::]:80");
	assert_string_equal(resolved("fe80::2:1", "7", 0, FI_SOCKADDR_IB), "[fe80::2:1]:7");
	assert_string_equal(resolved("10.0.0.1", "65536", 0, FI_SOCKADDR), "refused");
	assert_string_equal(resolved("10.0.0.1", "-1", 0, FI_SOCKADDR), "refused");
	assert_string_equal(resolved("fd00::1", "80", 0, FI_SOCKADDR_IN), "refused");
	assert_string_equal(resolved("localhost", "80", 0, FI_SOCKADDR), "refused");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(native_names_are_unique_and_local),
		cmocka_unit_test(damaged_names_are_refused),
		cmocka_unit_test_teardown(sockaddr_names_are_local_by_address, node_clear),
		cmocka_unit_test(every_family_survives_the_door),
		cmocka_unit_test(service_id_is_rdmacm_s),
		cmocka_unit_test(short_buffer_gets_a_part),
		cmocka_unit_test(wrong_family_is_refused),
		cmocka_unit_test(nodes_and_services_resolve),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
