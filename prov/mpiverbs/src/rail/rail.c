/* The process's rails, found once, and what each can reach. */
#include "rail/rail.h"

#include <pthread.h>

#include <rdma/fi_errno.h>

#include "base/log.h"
#include "base/settings.h"
#include "rail/survey.h"

static struct mv_rails found;
static int found_status;

static void log_survey(const struct mv_survey *survey)
{
	char name[MV_PORT_NAME_SIZE];

	for (unsigned i = 0; i < survey->rails.count; i++)
		mv_info("rail %u is %s, %u Mb/s", i, survey->rails.rail[i].label,
			survey->rails.rail[i].megabits);
	for (unsigned i = 0; i < survey->ports; i++)
		if (survey->port[i].verdict != MV_PORT_USED)
			mv_info("%s %s", mv_port_name(&survey->port[i], name),
				mv_port_verdict_text(&survey->port[i]));
}

static void find(void)
{
	struct mv_survey survey;

	found_status = mv_settings_read();
	if (found_status)
		return;
	found_status = mv_survey_take(&survey, &mv_settings);
	if (found_status == -FI_EINVAL)
		mv_setting_refuse(survey.culprit, survey.fault);
	else if (found_status)
		mv_warn("cannot survey the RDMA ports: %s", fi_strerror(-found_status));
	log_survey(&survey);
	found = survey.rails;
	mv_survey_free(&survey);
}

int mv_rails_find(const struct mv_rails **rails)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find);
	*rails = &found;
	return found_status;
}

/* A contact made from a socket address has no MTU, and may tell neither link layer nor pkey. */
static bool is_other_network(const struct mv_contact *own, const struct mv_contact *other)
{
	if (own->family != other->family || (other->mtu && own->infiniband != other->infiniband))
		return true;
	return own->family == MV_FAMILY_GID && other->pkey &&
	       ((own->pkey ^ other->pkey) & MV_PARTITION_BITS);
}

static bool is_limited_member(const struct mv_contact *contact)
{
	return contact->pkey && contact->pkey <= MV_PARTITION_BITS;
}

enum mv_reach mv_rail_reach(const struct mv_rail *rail, const struct mv_contact *contact)
{
	if (is_other_network(&rail->contact, contact))
		return MV_REACH_NEVER;
	if (mv_contact_shares_prefix(&rail->contact, contact, MV_WHOLE_ADDRESS))
		return MV_REACH_SELF;
	if (is_limited_member(&rail->contact) && is_limited_member(contact))
		return MV_REACH_NEVER;
	if (mv_contact_shares_prefix(&rail->contact, contact, rail->prefix))
		return MV_REACH_SUBNET;
	if (!rail->routable || mv_contact_is_loopback(contact) || mv_contact_is_wildcard(contact) ||
	    mv_contact_is_link_local(contact))
		return MV_REACH_NEVER;
	return MV_REACH_ROUTED;
}

const struct mv_rail *mv_rails_best(const struct mv_rails *rails, const struct mv_contact *contact)
{
	const struct mv_rail *best = NULL;
	enum mv_reach best_reach = MV_REACH_NEVER;

	for (unsigned i = 0; i < rails->count; i++) {
		enum mv_reach reach = mv_rail_reach(&rails->rail[i], contact);

		if (reach > best_reach) {
			best = &rails->rail[i];
			best_reach = reach;
		}
	}
	return best;
}
