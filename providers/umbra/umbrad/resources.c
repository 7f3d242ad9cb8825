// SPDX-License-Identifier: MIT
/* An entry has the attributes that Linux's drivers/infiniband/core/nldev.c gives its kind. */
#include "umbrad/resources.h"

#include <search.h>
#include <stdlib.h>

#include "proto/nlmsg.h"
#include "proto/resources.h"
#include "umbrad/cm/cm.h"
#include "umbrad/cm/id.h"
#include "umbrad/objects/client.h"
#include "umbrad/objects/cq.h"
#include "umbrad/objects/mkey.h"
#include "umbrad/objects/qp.h"
#include "umbrad/objects/srq.h"

/* An entry must fit in one message. */
#define MAX_SRQ_QPS 256

/* The kernel's enum rdma_cm_state, which no header of its has. */
enum {
	LINUX_CM_IDLE = 0,
	LINUX_CM_ADDR_RESOLVED = 2,
	LINUX_CM_ROUTE_RESOLVED = 4,
	LINUX_CM_CONNECT = 5,
	LINUX_CM_DISCONNECT = 6,
	LINUX_CM_ADDR_BOUND = 7,
	LINUX_CM_LISTEN = 8,
};

struct srq_users {
	uint32_t srq;
	uint32_t count;
	uint32_t qpns[MAX_SRQ_QPS];
};

struct resource_listing {
	struct listing listing;
	struct umbra_tool_resources asked;
	const struct device *device; /* that was asked about */
	uint64_t counts[RESOURCE_SUMMARY];
	void *srq_users; /* for tsearch(); a walk meets a context's QPs before its SRQs */
	uint32_t next_cm_handle;
	struct nlmsg entry;
};

static struct resource_listing *resources_of(struct listing *listing)
{
	return container_of(listing, struct resource_listing, listing);
}

static bool wants(const struct resource_listing *list, enum resource_kind kind)
{
	return list->asked.kind == kind || list->asked.kind == RESOURCE_SUMMARY;
}

static struct nlmsg *begin_entry(struct resource_listing *list)
{
	list->entry.hdr.nlmsg_len = NLMSG_HDRLEN;
	nlmsg_begin_nest(&list->entry, resource_format(list->asked.kind)->entry);
	return &list->entry;
}

static void write_entry(struct resource_listing *list)
{
	nlmsg_end_nest(&list->entry, NLMSG_HDRLEN);
	listing_write(&list->listing, list->entry.attrs, list->entry.hdr.nlmsg_len - NLMSG_HDRLEN);
}

/* Counts an object. If it is to be listed, returns its entry for the caller to add to and write. */
static struct nlmsg *meet(struct resource_listing *list, enum resource_kind kind, uint32_t id,
			  uint32_t port, pid_t pid)
{
	const struct umbra_tool_resources *asked = &list->asked;
	struct nlmsg *entry;

	list->counts[kind]++;
	if (asked->kind != kind || (asked->only_id && id != asked->id) ||
	    (asked->port && resource_format(kind)->per_port && port != asked->port))
		return NULL;
	entry = begin_entry(list);
	nlmsg_put_u32(entry, resource_format(kind)->id, id);
	if (port)
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_PORT_INDEX, port);
	if (pid)
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_PID, pid);
	return entry;
}

static struct nlmsg *meet_object(struct resource_listing *list, enum resource_kind kind,
				 struct object *object, uint32_t port)
{
	return meet(list, kind, object->id, port, client_pid(object->owner));
}

static bool describe_pd(struct resource_listing *list, struct object *object)
{
	struct nlmsg *entry = meet_object(list, RESOURCE_PD, object, 0);
	const struct shm_pd *pd = object_entry(object);

	if (!entry)
		return false;
	/* Only the kernel's own PDs have that key. */
	if (list->asked.with_keys)
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_LOCAL_DMA_LKEY, 0);
	nlmsg_put_u64(entry, RDMA_NLDEV_ATTR_RES_USECNT, pd->users);
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_CTXN, object->owner->id);
	return true;
}

static bool describe_cq(struct resource_listing *list, struct object *object)
{
	struct nlmsg *entry = meet_object(list, RESOURCE_CQ, object, 0);
	const struct shm_cq_ring *ring = heap_ptr(to_cq(object)->ring);

	if (!entry)
		return false;
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_CQE, ring->limit);
	nlmsg_put_u64(entry, RDMA_NLDEV_ATTR_RES_USECNT, object->users);
	nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_DEV_DIM, false);
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_CTXN, object->owner->id);
	return true;
}

/* Linux lists no MWs. */
static bool describe_mr(struct resource_listing *list, struct object *object)
{
	struct mkey_desc desc;
	struct nlmsg *entry;
	uint64_t state;

	if (!mkey_read(object->device->view, object->id << 8, &desc, &state) ||
	    !(state & MKEY_VALID) || (desc.role != MKEY_MR && desc.role != MKEY_FAST_MR))
		return false;
	entry = meet_object(list, RESOURCE_MR, object, 0);
	if (!entry)
		return false;
	if (list->asked.with_keys) {
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_RKEY, mkey_of(state) ^ desc.rkey_flip);
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_LKEY, mkey_of(state));
	}
	nlmsg_put_u64(entry, RDMA_NLDEV_ATTR_RES_MRLEN, desc.length);
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_PDN, desc.pd);
	return true;
}

/* For QP numbers, and for structures that start with an SRQ's. */
static int compare_numbers(const void *a, const void *b)
{
	return umbra_compare(*(const uint32_t *)a, *(const uint32_t *)b);
}

static struct srq_users *users_of(struct resource_listing *list, uint32_t srq)
{
	struct srq_users **found = tfind(&srq, &list->srq_users, compare_numbers);

	return found ? *found : NULL;
}

static void note_srq_user(struct resource_listing *list, uint32_t srq, uint32_t qpn)
{
	struct srq_users *users = users_of(list, srq);

	if (!users) {
		users = calloc(1, sizeof(*users));
		if (users)
			users->srq = srq;
		if (!users || !tsearch(users, &list->srq_users, compare_numbers)) {
			free(users);
			list->listing.failed = true;
			return;
		}
	}
	if (users->count < MAX_SRQ_QPS)
		users->qpns[users->count++] = qpn;
}

static void put_srq_users(struct resource_listing *list, uint32_t srq)
{
	size_t table = nlmsg_begin_nest(&list->entry, RDMA_NLDEV_ATTR_RES_QP | NLA_F_NESTED);
	struct srq_users *users = users_of(list, srq);

	if (users) {
		qsort(users->qpns, users->count, sizeof(*users->qpns), compare_numbers);
		for (uint32_t i = 0; i < users->count; i++) {
			size_t nest = nlmsg_begin_nest(&list->entry,
						       RDMA_NLDEV_ATTR_RES_QP_ENTRY | NLA_F_NESTED);

			nlmsg_put_u32(&list->entry, RDMA_NLDEV_ATTR_RES_LQPN, users->qpns[i]);
			nlmsg_end_nest(&list->entry, nest);
		}
		tdelete(users, &list->srq_users, compare_numbers);
		free(users);
	}
	nlmsg_end_nest(&list->entry, table);
}

static bool describe_srq(struct resource_listing *list, struct object *object)
{
	const struct srq *srq = container_of(object, struct srq, object);
	struct nlmsg *entry = srq->shared ? meet_object(list, RESOURCE_SRQ, object, 0) : NULL;

	if (!entry)
		return false;
	nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_TYPE,
		     srq->shm->xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_PDN, srq->shm->pd);
	if (srq->shm->xrcd)
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_CQN, srq->shm->cq);
	put_srq_users(list, object->id);
	return true;
}

/* A QP has no port until it first leaves RESET. Its types and states have the kernel's numbers. */
static bool describe_qp(struct resource_listing *list, struct object *object)
{
	struct qp *qp = to_qp(object);
	struct shm_qp *shm = qp->shm;
	enum ibv_qp_state state = qp_state(shm->state);
	bool is_new = state == IBV_QPS_RESET && shm->serial == object->serial;
	struct nlmsg *entry = meet_object(list, RESOURCE_QP, object, is_new ? 0 : qp_port(qp)->num);
	uint32_t type = shm->type;

	if (list->asked.kind == RESOURCE_SRQ && qp->srq && qp->srq->shared)
		note_srq_user(list, qp->srq->object.id, object->id);
	if (!entry)
		return false;
	/* An XRC target belongs to no process, and Linux counts it as a module's. */
	if (object->owner == &client_none)
		nlmsg_put_string(entry, RDMA_NLDEV_ATTR_RES_KERN_NAME, "ib_uverbs");
	else
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_PDN, shm->pd);
	if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_RQPN, shm->dest_qpn);
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_RQ_PSN, responder_psn(shm->responder));
	}
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_SQ_PSN, shm->sq.psn);
	if (type != IBV_QPT_UD)
		nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, IBV_MIG_MIGRATED);
	nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_TYPE, type);
	nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_STATE, state);
	return true;
}

/* Passes over what a context that has gone has left to be cleaned up. */
static void visit_object(struct walk *walk, struct object *object)
{
	/* Each returns whether it has made an entry. */
	static bool (*const describe[SHM_TABLES])(struct resource_listing *, struct object *) = {
		[SHM_PD] = describe_pd,	  [SHM_MKEY] = describe_mr, [SHM_CQ] = describe_cq,
		[SHM_SRQ] = describe_srq, [SHM_QP] = describe_qp,
	};
	struct resource_listing *list = resources_of(listing_of(walk));

	if (object->device == list->device &&
	    (object->owner->conn || object->owner == &client_none) &&
	    describe[object->table](list, object))
		write_entry(list);
}

static void leave_client(struct walk *walk, struct client *client)
{
	struct resource_listing *list = resources_of(listing_of(walk));

	if (client->device == list->device && client->conn &&
	    meet(list, RESOURCE_CTX, client->id, 0, client_pid(client)))
		write_entry(list);
}

static uint8_t linux_cm_state(const struct cm_id *id)
{
	switch (id->state) {
	case ID_BOUND:
		return LINUX_CM_ADDR_BOUND;
	case ID_ADDR_RESOLVED:
		return LINUX_CM_ADDR_RESOLVED;
	case ID_ROUTE_RESOLVED:
		return LINUX_CM_ROUTE_RESOLVED;
	case ID_LISTEN:
		return LINUX_CM_LISTEN;
	case ID_CONNECT:
		return LINUX_CM_CONNECT;
	case ID_DISCONNECT:
		return LINUX_CM_DISCONNECT;
	default:
		return LINUX_CM_IDLE;
	}
}

static void put_address(struct nlmsg *entry, uint16_t type, const union cm_addr *addr)
{
	struct sockaddr_storage storage = { 0 };

	if (addr->family)
		nlmsg_put_bytes(entry, type, memcpy(&storage, addr, addr_size(addr)),
				sizeof(storage));
}

/* An id is the device's once it is bound to it, or listens on all devices of its host. */
static void visit_cm_id(struct resource_listing *list, const struct cm_id *id)
{
	pid_t pid = id->channel ? id->channel->pid : id->conn ? id->conn->pid : 0;
	struct nlmsg *entry;

	if (id_is_abandoned(id) || !list->device || id->host != list->device->host->index ||
	    (id->ifindex ? id->path.sport->device != list->device : id->state != ID_LISTEN))
		return;
	entry = meet(list, RESOURCE_CM_ID, id->handle, id->ifindex ? id->path.sport->num : 0, pid);
	if (!entry)
		return;
	if (id->conn && id->conn->ours.qpn) {
		nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_LQPN, id->conn->ours.qpn);
		nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_TYPE, id->qp_type);
	}
	nlmsg_put_u32(entry, RDMA_NLDEV_ATTR_RES_PS, id->port_space);
	nlmsg_put_u8(entry, RDMA_NLDEV_ATTR_RES_STATE, linux_cm_state(id));
	put_address(entry, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->src);
	if (id->ifindex)
		put_address(entry, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->dst);
	write_entry(list);
}

static void write_summary(struct resource_listing *list)
{
	for (enum resource_kind kind = 0; kind < RESOURCE_SUMMARY; kind++) {
		struct nlmsg *entry = begin_entry(list);

		nlmsg_put_string(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME,
				 resource_format(kind)->name);
		nlmsg_put_u64(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, list->counts[kind]);
		write_entry(list);
	}
}

static void begin(struct listing *listing)
{
	static const uint32_t tables[RESOURCE_SUMMARY] = {
		[RESOURCE_PD] = WALK_TABLE(SHM_PD),
		[RESOURCE_CQ] = WALK_TABLE(SHM_CQ),
		[RESOURCE_QP] = WALK_TABLE(SHM_QP),
		[RESOURCE_MR] = WALK_TABLE(SHM_MKEY),
		[RESOURCE_SRQ] = WALK_TABLE(SHM_SRQ) | WALK_TABLE(SHM_QP),
	};
	struct resource_listing *list = resources_of(listing);

	static_assert(SHM_QP > SHM_SRQ, "the order of a walk");
	list->asked = *(const struct umbra_tool_resources *)listing->request;
	list->device = device_find(list->asked.host, list->asked.device);
	for (enum resource_kind kind = 0; kind < RESOURCE_SUMMARY; kind++)
		listing->walk.tables |= wants(list, kind) ? tables[kind] : 0;
	walk_begin(&listing->walk, NULL);
	if (wants(list, RESOURCE_CM_ID))
		channel_reap();
}

static bool step(struct listing *listing)
{
	struct resource_listing *list = resources_of(listing);
	struct cm_id *id;

	if (walk_step(&listing->walk))
		return true;
	id = wants(list, RESOURCE_CM_ID) ? id_find_from(list->next_cm_handle) : NULL;
	if (id) {
		list->next_cm_handle = id->handle + 1;
		visit_cm_id(list, id);
	} else if (list->asked.kind == RESOURCE_SUMMARY) {
		write_summary(list);
	}
	return id;
}

static void end(struct listing *listing)
{
	tdestroy(resources_of(listing)->srq_users, free);
}

int resources_list(struct request *req)
{
	static const struct listing_table table = {
		.binary = true,
		.size = sizeof(struct resource_listing),
		.walk = { .visit = visit_object, .leave = leave_client },
		.begin = begin,
		.step = step,
		.end = end,
	};
	const struct umbra_tool_resources *asked = req->in;

	if (asked->kind >= RESOURCE_KINDS)
		return request_refuse(req, EINVAL, "there is no kind of resource %u", asked->kind);
	return listing_start(req, &table);
}
