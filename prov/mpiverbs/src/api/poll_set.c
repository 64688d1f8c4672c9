#include "api/poll_set.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/cq.h"

struct mv_poll_set {
	struct fid_poll fid;
	struct mv_object object;
	struct mv_domain *domain;
	struct mv_matcher entries; /* by fid */
};

struct entry {
	struct mv_posted key;
	struct fid *fid;
};

static struct mv_poll_set *set_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_poll_set, fid.fid);
}

static struct mv_object *object_of(struct fid *fid)
{
	return fid->fclass == FI_CLASS_CQ ? &mv_cq_of(fid)->object : &mv_cntr_of(fid)->object;
}

static bool has_news(struct fid *fid)
{
	return fid->fclass == FI_CLASS_CQ ? mv_cq_has_entries(mv_cq_of(fid))
					  : mv_cntr_poll(mv_cntr_of(fid));
}

static int set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct mv_poll_set *set = set_of(&fid->fid);
	int found = 0;

	mv_engine_enter(&set->domain->engine);
	mv_engine_progress(&set->domain->engine);
	mv_list_each(&set->entries.posted, struct entry, key.order, entry)
		if (found < count && has_news(entry->fid))
			contexts[found++] = entry->fid->context;
	/* With too short an array, each member still gets its turn. */
	if (found && found == count) {
		struct mv_posted *first = mv_matcher_next_posted(&set->entries, NULL);

		mv_matcher_unpost(&set->entries, first);
		mv_matcher_post(&set->entries, first);
	}
	mv_engine_leave(&set->domain->engine);
	return found;
}

static struct entry *find(struct mv_poll_set *set, const struct fid *fid)
{
	struct mv_posted *key = mv_matcher_find_keyed(&set->entries, fid, NULL);

	return key ? mv_container_of(key, struct entry, key) : NULL;
}

static int add(struct mv_poll_set *set, struct fid *fid)
{
	struct entry *entry;

	if (find(set, fid))
		return mv_refuse(FI_EALREADY, "the object is in the poll set already");
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	entry->fid = fid;
	mv_matcher_post_keyed(&set->entries, &entry->key, fid, NULL);
	mv_object_hold(object_of(fid));
	mv_object_hold(&set->object);
	return 0;
}

static int set_add(struct fid_poll *fid, struct fid *other, [[maybe_unused]] uint64_t flags)
{
	struct mv_poll_set *set = set_of(&fid->fid);
	int error;

	if (!other || (other->fclass != FI_CLASS_CQ && other->fclass != FI_CLASS_CNTR))
		return mv_refuse(FI_EINVAL, "a poll set takes completion queues and counters only");
	error = mv_domain_check_member(set->domain, other, other->fclass);
	if (error)
		return error;
	mv_engine_lock(&set->domain->engine);
	error = add(set, other);
	mv_engine_unlock(&set->domain->engine);
	return error;
}

static int set_remove(struct fid_poll *fid, struct fid *other, [[maybe_unused]] uint64_t flags)
{
	struct mv_poll_set *set = set_of(&fid->fid);
	struct entry *entry;

	mv_engine_lock(&set->domain->engine);
	entry = find(set, other);
	if (entry)
		mv_matcher_unpost(&set->entries, &entry->key);
	mv_engine_unlock(&set->domain->engine);
	if (!entry)
		return mv_refuse(FI_EINVAL, "the object is not in the poll set");
	free(entry);
	mv_object_release(object_of(other));
	mv_object_release(&set->object);
	return 0;
}

static int set_close(struct fid *fid)
{
	struct mv_poll_set *set = set_of(fid);
	int result;

	if (mv_object_stays(&set->object, "poll set", &result))
		return result;
	mv_object_fini(&set->object);
	mv_matcher_fini(&set->entries);
	free(set);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(set_close, mv_no_bind, mv_no_control);

static struct fi_ops_poll poll_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = set_poll,
	.poll_add = set_add,
	.poll_del = set_remove,
};

int mv_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result)
{
	struct mv_poll_set *set;

	if (attr && attr->flags)
		return mv_refuse(FI_EINVAL, "a poll set takes no flags");
	set = malloc(sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_poll){{FI_CLASS_POLL, NULL, &fid_ops}, &poll_ops};
	set->domain = mv_domain_of(domain);
	mv_matcher_init(&set->entries);
	mv_object_init(&set->object, &set->domain->object);
	*result = &set->fid;
	return 0;
}
