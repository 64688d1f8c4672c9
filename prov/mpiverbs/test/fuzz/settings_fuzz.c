/* The value of any setting, and what the rails make of it on a made-up node. */
#include <rdma/fi_errno.h>
#include <string.h>

#include "../rail/node.h"
#include "input.h"

static unsigned setting_count;

void prepare(void)
{
	struct node_device *card, *adapter;

	node_clear(NULL);
	card = node_add_card("a", "e0", "10.1.0.1/16");
	node_add_roce(card, "e0.7", "10.7.0.1/24");
	node_add_port(card, IBV_LINK_LAYER_ETHERNET);
	node_add_roce(card, "e1", "fd00::1/64");
	adapter = node_add_device("b", IBV_LINK_LAYER_INFINIBAND);
	node_add_ipoib(adapter, "i0", 0xffff);
	node_add_address("i0", "10.2.0.1/16");
	while (mv_setting_table[setting_count].name)
		setting_count++;
}

static void check_limits(void)
{
	REQUIRE(settings.eager_limit == MV_AUTOMATIC || settings.eager_limit <= MV_EAGER_LIMIT_MAX);
	REQUIRE(settings.tick >= 10 * MV_MICROSECOND && settings.tick <= 60 * MV_SECOND);
	REQUIRE(settings.timeout >= MV_MILLISECOND && settings.timeout <= 1000000 * MV_SECOND);
	REQUIRE(settings.sl >= MV_UNSET && settings.sl <= 15);
	REQUIRE(settings.dscp >= MV_UNSET && settings.dscp <= 63);
	REQUIRE(settings.vlan >= MV_UNSET && settings.vlan <= 4094 && settings.vlan);
	REQUIRE(settings.pkey >= MV_UNSET && settings.pkey <= UINT16_MAX);
}

/* The node has usable ports, so a survey gives rails or says which setting is at fault. */
static void check_survey(void)
{
	if (take_survey(settings.rails) == -FI_EINVAL)
		REQUIRE(survey.culprit && *survey.fault);
	else
		REQUIRE(survey.rails.count && survey.rails.count <= MV_RAILS_MAX);
}

void fuzz(void)
{
	const struct mv_setting *setting = &mv_setting_table[take_choice(setting_count)];
	char *text = allocate(input_left() + 1);

	take_bytes(text, input_left());
	settings = mv_settings_default();
	if (mv_setting_parse(setting, text, &settings)) {
		check_limits();
		check_survey();
	}
	free(text);
}
