/* Addresses in every format, as fi_av_insert gets them. Nothing is resolved or contacted. */
#include <string.h>

#include "api/address.h"
#include "input.h"

void prepare(void)
{
}

/* An accepted address is a sound name, can be shown, and converts back to the same endpoint. */
static void check(uint32_t format, const struct mv_name *name)
{
	size_t size = mv_address_from_name(format, name, NULL, 0);
	char *address = allocate(size), text[MV_NAME_TEXT_SIZE];
	struct mv_name again;

	REQUIRE(!mv_name_fault(name) && size <= MV_ADDRESS_SIZE_MAX);
	REQUIRE(*mv_name_text(name, text) && strlen(text) < sizeof(text) - 1);
	REQUIRE(mv_address_from_name(format, name, address, size) == size);
	REQUIRE(mv_address_size(format, address) == size);
	REQUIRE(!mv_address_to_name(format, address, &again) && again.token == name->token);
	free(address);
}

static void check_reach(const struct mv_contact *contact)
{
	struct mv_rail rail = {.contact = *contact, .prefix = take_choice(MV_WHOLE_ADDRESS + 1)};

	REQUIRE(mv_rail_reach(&rail, contact) == MV_REACH_SELF);
	take_damage(&rail.contact, sizeof(rail.contact));
	REQUIRE(mv_rail_reach(&rail, contact) <= MV_REACH_SELF);
}

void fuzz(void)
{
	static const uint32_t formats[] = {FI_ADDR_MPIVERBS, FI_SOCKADDR, FI_SOCKADDR_IN,
					   FI_SOCKADDR_IN6, FI_SOCKADDR_IB};
	uint32_t format = formats[take_choice(MV_COUNT(formats))];
	char bytes[MV_ADDRESS_SIZE_MAX], *block;
	struct mv_name name;
	size_t size;

	take_bytes(bytes, sizeof(bytes));
	size = mv_max(mv_address_size(format, bytes), sizeof(sa_family_t));
	/* The user's address is no longer than its format says, and need not be aligned. */
	block = allocate(1 + size);
	if (!mv_address_to_name(format, memcpy(block + 1, bytes, size), &name)) {
		check(format, &name);
		check_reach(&name.contact[0]);
	}
	free(block);
}
