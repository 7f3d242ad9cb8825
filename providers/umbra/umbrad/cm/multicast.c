// SPDX-License-Identifier: MIT
/*
 * Multicast. On RoCE v2 an MCG's GID is its IP address; on InfiniBand it is made from that, and the
 * subnet gives it a LID. Attaching a QP is left to the verbs.
 */
#include <stdlib.h>

#include "umbrad/cm/command.h"
#include "umbrad/cm/locate.h"
#include "umbrad/port/subnet_group.h"

/* The kernel's own number, which reaches programs although libc has no name for it. */
#define KERNEL_ENOTSUPP 524

/* The second 16 bits of an MGID: those of IPoIB are from RFC 4391. */
#define SIGNATURE_IPV4 0x401b
#define SIGNATURE_IPV6 0x601b
#define SIGNATURE_RDMA_CM 0x01 /* replaces the low byte */

#define MGID_SCOPE_MASK 0xf
#define IPV4_GROUP_MASK 0x0fffffff

struct cm_mcg_member {
	RB_ENTRY(cm_mcg_member) by_handle;
	LIST_ENTRY(cm_mcg_member) in_id;
	struct cm_id *id;
	struct subnet_group *group; /* on InfiniBand, until the port goes down */
	uint64_t uid;
	uint32_t handle;
	uint32_t events_reported;
};

static RB_HEAD(member_tree, cm_mcg_member) members = RB_INITIALIZER(&members);
static uint32_t num_members;

static int compare_members(const struct cm_mcg_member *a, const struct cm_mcg_member *b)
{
	return umbra_compare(a->handle, b->handle);
}

RB_GENERATE_INTERNAL(member_tree, cm_mcg_member, by_handle, compare_members,
		     __attribute__((unused)) static)

static struct cm_mcg_member *member_create(struct cm_id *id, uint64_t uid)
{
	struct cm_mcg_member *member =
		num_members < CM_MAX_HANDLES ? calloc(1, sizeof(*member)) : NULL;
	static uint32_t next_handle;

	if (!member)
		return NULL;
	do
		member->handle = next_handle++;
	while (RB_INSERT(member_tree, &members, member));
	num_members++;
	member->id = id;
	member->uid = uid;
	LIST_INSERT_HEAD(&id->memberships, member, in_id);
	return member;
}

static void member_destroy(struct cm_mcg_member *member)
{
	event_purge(member->id, member);
	subnet_group_leave(member->group);
	LIST_REMOVE(member, in_id);
	RB_REMOVE(member_tree, &members, member);
	num_members--;
	free(member);
}

void mcg_leave_all(struct cm_id *id)
{
	struct cm_mcg_member *member, *next;

	LIST_FOREACH_SAFE(member, &id->memberships, in_id, next)
		member_destroy(member);
}

void mcg_count_event(struct cm_mcg_member *member)
{
	member->events_reported++;
}

static struct cm_event *member_raise(struct cm_mcg_member *member, int err)
{
	struct cm_event *event = event_raise(
		member->id, err ? CM_EVENT_MULTICAST_ERROR : CM_EVENT_MULTICAST_JOIN, -err);

	if (event) {
		event->member = member;
		event->resp.uid = member->uid;
		event->resp.id = member->handle;
	}
	return event;
}

void mcg_lose_all(struct cm_id *id)
{
	struct cm_mcg_member *member;

	LIST_FOREACH(member, &id->memberships, in_id) {
		if (!member->group)
			continue;
		subnet_group_leave(member->group);
		member->group = NULL;
		member_raise(member, ENETRESET);
	}
}

/* As Linux's cma_set_mgid(). The unspecified GID asks the subnet to choose one. */
static struct in6_addr ib_mgid(const struct cm_id *id, const union cm_addr *addr)
{
	struct in6_addr mgid = addr_ip(addr);

	if (addr_is_any(addr) || ip_is_loopback(&mgid))
		return in6addr_any;
	if (addr->family == AF_IB ||
	    ((ntohs(mgid.s6_addr16[0]) | MGID_SCOPE_MASK) == (MGID_LINK_LOCAL | MGID_SCOPE_MASK) &&
	     ntohs(mgid.s6_addr16[1]) == MGID_SIGNATURE_ASSIGNED))
		return mgid;
	if (addr->family == AF_INET)
		mgid = (struct in6_addr){ .s6_addr32[3] = addr->in.sin_addr.s_addr &
							  htonl(IPV4_GROUP_MASK) };
	mgid.s6_addr16[0] = htons(MGID_LINK_LOCAL);
	mgid.s6_addr16[1] = htons(addr->family == AF_INET ? SIGNATURE_IPV4 : SIGNATURE_IPV6);
	mgid.s6_addr16[2] = htons(path_pkey(&id->path));
	if (id->port_space == RDMA_PS_UDP)
		mgid.s6_addr[3] = SIGNATURE_RDMA_CM;
	return mgid;
}

/* Returns the subnet's refusal, which comes as an event. */
static int join_ib(struct cm_mcg_member *member, const union cm_addr *addr, struct cm_path *path)
{
	struct in6_addr mgid = ib_mgid(member->id, addr);
	const struct subnet_group_attr attr = {
		.qkey = id_qkey(member->id),
		.pkey = path_pkey(&member->id->path),
		.mtu = device_adapter(path->sport->device)->active_mtu,
		.rate = port_rate(path->sport),
	};

	if (path->sport->outages)
		return ENETUNREACH;
	member->group = subnet_group_join(&mgid, &attr);
	if (!member->group)
		return errno;
	path->dgid = member->group->mgid;
	path->dlid = member->group->mlid;
	path->rate = port_rate(path->sport);
	return 0;
}

static void join_roce(const union cm_addr *addr, struct cm_path *path)
{
	struct in6_addr ip = addr_ip(addr);

	/* That an address is no group shows only when a QP is attached. */
	if (!ip_is_loopback(&ip))
		path->dgid = ip;
	path->hop_limit = CM_HOP_LIMIT;
}

static int refuse_member(struct command *cmd)
{
	return command_refuse(cmd, ENOMEM, "no room for a membership; a fabric holds %u",
			      CM_MAX_HANDLES);
}

static int finish_join(struct command *cmd, struct cm_mcg_member *member, const union cm_addr *addr)
{
	const struct cm_id *id = cmd->id;
	struct cm_path path = { .sport = id->path.sport, .sgid = id->path.sgid };
	struct rdma_ucm_ud_param ud = { .qp_num = MULTICAST_QPN, .qkey = id_qkey(id) };
	struct cm_event *event;
	int refusal = 0;

	if (port_is_infiniband(path.sport))
		refusal = join_ib(member, addr, &path);
	else
		join_roce(addr, &path);
	if (path_to_ah_attr(&path, &ud.ah_attr))
		return command_refuse(cmd, EADDRNOTAVAIL, "%s has lost its GID",
				      addr_text(&id->src).text);
	event = member_raise(member, refusal);
	if (!event)
		return refuse_member(cmd);
	if (!refusal)
		event->resp.param.ud = ud;
	cmd->out->created.id = member->handle;
	return 0;
}

static int join(struct command *cmd, uint64_t uid, const void *from, size_t size)
{
	struct cm_mcg_member *member;
	struct cm_id *id = cmd->id;
	union cm_addr addr;
	int err = command_address(cmd, &addr, from, size);

	if (err)
		return err;
	if (id->state != ID_BOUND && id->state != ID_ADDR_RESOLVED)
		return command_refuse_state(cmd);
	if (!id->ifindex || id->qp_type != IBV_QPT_UD)
		return command_refuse(cmd, EINVAL,
				      "the id must be for UD, and bound to an address");
	if (!port_is_infiniband(id->path.sport) && addr_is_any(&addr))
		return command_refuse(cmd, EINVAL, "the wildcard is not a group");
	if (!port_is_infiniband(id->path.sport) && addr.family != AF_INET)
		return command_refuse(cmd, KERNEL_ENOTSUPP,
				      "on RoCE v2 Linux joins only IPv4 groups");
	member = member_create(id, uid);
	if (!member)
		return refuse_member(cmd);
	err = finish_join(cmd, member, &addr);
	if (err)
		member_destroy(member);
	return err;
}

int cm_join_ip_mcast(struct command *cmd)
{
	return join(cmd, cmd->in->join_ip_mcast.uid, &cmd->in->join_ip_mcast.addr, 0);
}

int cm_join_mcast(struct command *cmd)
{
	const struct rdma_ucm_join_mcast *in = &cmd->in->join_mcast;

	if (in->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return command_refuse(cmd, EINVAL, "there is no way %u to join", in->join_flags);
	return join(cmd, in->uid, &in->addr, in->addr_size);
}

int cm_leave_mcast(struct command *cmd)
{
	struct cm_mcg_member key = { .handle = cmd->in->destroy_id.id };
	struct cm_mcg_member *member = RB_FIND(member_tree, &members, &key);

	if (!member || member->id->channel != cmd->channel)
		return command_refuse(cmd, member ? EINVAL : ENOENT,
				      "this channel has no membership %u", key.handle);
	cmd->out->reported.events_reported = member->events_reported;
	member_destroy(member);
	return 0;
}
