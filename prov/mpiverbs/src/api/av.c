#include "api/av.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/journal.h"
#include "api/unsupported.h"

static void forget(struct mv_av *av, size_t index)
{
	mv_list_each(&av->endpoints, struct mv_endpoint, av_member, endpoint)
		mv_proto_forget(&endpoint->proto, index);
	mv_book_remove(&av->book, index);
}

int mv_av_catch_up(struct mv_av *av)
{
	struct mv_change change;
	int found = 0;

	while (av->journal && (found = mv_journal_peek(av->journal, &change)) > 0) {
		if (change.name.token && mv_book_insert(&av->book, &change.name) < 0)
			return -FI_ENOMEM;
		if (!change.name.token && mv_book_name(&av->book, change.index))
			forget(av, change.index);
		mv_journal_take(av->journal);
	}
	return found;
}

/* Keeps FI_SOURCE true for senders that another process inserted. */
static bool follow_journal(struct mv_client *client)
{
	mv_av_catch_up(mv_container_of(client, struct mv_av, client));
	return false;
}

int mv_av_begin(struct mv_av *av)
{
	int error;

	if (av->flags & FI_READ)
		return mv_refuse(FI_EACCES, "the address vector was opened with FI_READ");
	error = av->journal ? mv_journal_lock(av->journal) : 0;
	if (!error && (error = mv_av_catch_up(av)))
		mv_av_end(av);
	return error;
}

void mv_av_end(struct mv_av *av)
{
	if (av->journal)
		mv_journal_unlock(av->journal);
}

ssize_t mv_av_add(struct mv_av *av, const struct mv_name *name)
{
	ssize_t index = mv_book_insert(&av->book, name);
	int error;

	if (index < 0 || !av->journal)
		return index;
	error = mv_journal_append(av->journal, &(struct mv_change){.name = *name});
	if (error)
		mv_book_remove(&av->book, (size_t)index);
	return error ? error : index;
}

static const struct mv_name *find(const struct mv_av *av, fi_addr_t address)
{
	const struct mv_name *name = mv_book_name(&av->book, address & av->index_mask);

	if (!name)
		mv_warn("address %" PRIu64 " is not in the address vector", address);
	return name;
}

static int remove_one(struct mv_av *av, fi_addr_t address)
{
	struct mv_change change = {.index = address & av->index_mask};
	int error = find(av, address) ? 0 : -FI_EINVAL;

	if (!error && av->journal)
		error = mv_journal_append(av->journal, &change);
	if (!error)
		forget(av, change.index);
	return error;
}

/* A bad address does not keep the others in. */
static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct mv_av *av = mv_av_of(&fid->fid);
	int result;

	if (flags)
		return mv_refuse(FI_EBADFLAGS, "fi_av_remove takes no flags");
	if (count && !addresses)
		return mv_refuse(FI_EINVAL, "fi_av_remove was given no addresses");
	mv_engine_lock(&av->domain->engine);
	result = mv_av_begin(av);
	if (!result) {
		for (size_t i = 0; i < count; i++) {
			int error = remove_one(av, addresses[i]);

			result = result ? result : error;
		}
		mv_av_end(av);
	}
	mv_engine_unlock(&av->domain->engine);
	return result;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *address, size_t *size)
{
	struct mv_av *av = mv_av_of(&fid->fid);
	const struct mv_name *name;
	int error;

	if (!size)
		return mv_refuse(FI_EINVAL, "fi_av_lookup needs the size of the buffer");
	mv_engine_lock(&av->domain->engine);
	error = mv_av_catch_up(av);
	name = error ? NULL : find(av, index);
	if (name)
		*size = mv_address_from_name(av->domain->info->addr_format, name, address, *size);
	mv_engine_unlock(&av->domain->engine);
	return error || name ? error : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *address, char *buffer, size_t *size)
{
	uint32_t format = mv_av_of(&fid->fid)->domain->info->addr_format;
	char text[MV_NAME_TEXT_SIZE] = "(not an address)";
	struct mv_name name;

	if (!mv_address_to_name(format, address, &name))
		mv_name_text(&name, text);
	*size = (size_t)snprintf(buffer, buffer ? *size : 0, "%s", text) + 1;
	return buffer;
}

static int av_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct mv_av *av = mv_av_of(fid);
	int error;

	if (flags)
		return mv_refuse(FI_EINVAL, "fi_av_bind takes no flags");
	mv_engine_lock(&av->domain->engine);
	error = mv_eq_attach(&av->eq, other);
	mv_engine_unlock(&av->domain->engine);
	return error;
}

static int av_close(struct fid *fid)
{
	struct mv_av *av = mv_av_of(fid);
	int result;

	if (mv_object_stays(&av->object, "address vector", &result))
		return result;
	if (av->journal) {
		mv_engine_lock(&av->domain->engine);
		mv_list_unlink(&av->client.member);
		mv_engine_unlock(&av->domain->engine);
		mv_journal_close(av->journal);
	}
	mv_book_fini(&av->book);
	mv_eq_detach(av->eq);
	mv_object_fini(&av->object);
	free(av->map);
	free(av);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(av_close, av_bind, mv_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = mv_av_insert,
	.insertsvc = mv_av_insert_service,
	.insertsym = mv_av_insert_range,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = mv_no_av_set,
};

static int check(const struct fi_av_attr *attr)
{
	if (!attr)
		return mv_refuse(FI_EINVAL, "fi_av_open needs attributes");
	if ((unsigned)attr->type > FI_AV_TABLE)
		return mv_refuse(FI_EINVAL, "%d is not a type of address vector", attr->type);
	if ((unsigned)attr->rx_ctx_bits > MV_CONTEXT_BITS_MAX)
		return mv_refuse(FI_EINVAL, "rx_ctx_bits is %d, and the limit is %d",
				 attr->rx_ctx_bits, MV_CONTEXT_BITS_MAX);
	if (attr->flags & ~(FI_EVENT | FI_READ | FI_SYMMETRIC))
		return mv_refuse(FI_EBADFLAGS,
				 "an address vector takes FI_EVENT, FI_READ and FI_SYMMETRIC only");
	if ((attr->flags & FI_READ) && !attr->name)
		return mv_refuse(FI_EINVAL, "an address vector with FI_READ needs a name");
	return 0;
}

/* Programs read map_addr as an array of the entries' fi_addr_t, in the order of insertion. */
static int give_map(struct mv_av *av, struct fi_av_attr *attr)
{
	size_t count = mv_max(attr->count, 1);

	av->map = calloc(count, sizeof(*av->map));
	if (!av->map)
		return -FI_ENOMEM;
	for (size_t index = 0; index < count; index++)
		av->map[index] = index;
	attr->map_addr = av->map;
	return 0;
}

static int share(struct mv_av *av, struct fi_av_attr *attr)
{
	struct mv_engine *engine = &av->domain->engine;
	int error = mv_journal_open(attr->name, attr->flags & FI_READ, &av->journal);

	if (error)
		return error;
	av->client.progress = follow_journal;
	mv_engine_lock(engine);
	/* At the front, so that it runs before the endpoints report their arrivals. */
	mv_list_append(engine->clients.next, &av->client.member);
	mv_engine_unlock(engine);
	return attr->map_addr ? 0 : give_map(av, attr);
}

int mv_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **result,
	       void *context)
{
	struct mv_av *av;
	int error = check(attr);

	if (error)
		return error;
	av = malloc(sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	*av = (struct mv_av){
		.fid = {{FI_CLASS_AV, context, &fid_ops}, &av_ops},
		.index_mask = UINT64_MAX >> attr->rx_ctx_bits,
		.context_bits = (unsigned)attr->rx_ctx_bits,
		.domain = mv_domain_of(fid),
		.flags = attr->flags,
	};
	mv_list_init(&av->endpoints);
	mv_object_init(&av->object, &av->domain->object);
	error = attr->name ? share(av, attr) : 0;
	if (error) {
		av_close(&av->fid.fid);
		return error;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	*result = &av->fid;
	return 0;
}
