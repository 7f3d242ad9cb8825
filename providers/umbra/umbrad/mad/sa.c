// SPDX-License-Identifier: MIT
/* The records are those of section 15.2.5 of the InfiniBand specification. */
#include "umbrad/mad/sa.h"

#include <errno.h>
#include <stdlib.h>

#include "umbrad/mad/inbox.h"
#include "umbrad/mad/membership.h"
#include "umbrad/mad/sma.h"

#define SA_CLASS_VERSION 2
#define SA_HEADERS offsetof(struct mad, sa.data)

/* Of the pairs of ports, and of the groups, that one query may ask about. */
#define MAX_PATHS 4000
#define MAX_GROUPS 4000

enum sa_status {
	SA_NO_RESOURCES = 0x100,
	SA_INVALID_REQUEST = 0x200,
	SA_NO_RECORDS = 0x300,
	SA_TOO_MANY_RECORDS = 0x400,
	SA_INVALID_GID = 0x500,
	SA_TOO_FEW_COMPONENTS = 0x600,
};

struct node_record {
	__be16 lid;
	__be16 reserved;
	uint8_t info[40];
	uint8_t description[SMP_DATA_SIZE];
};

struct path_record {
	__be64 service_id;
	union ibv_gid dgid;
	union ibv_gid sgid;
	__be16 dlid;
	__be16 slid;
	__be32 flow_label_and_hop_limit;
	uint8_t traffic_class;
	uint8_t reversible_and_count;
	__be16 pkey;
	__be16 qos_class_and_sl;
	uint8_t mtu; /* these three have a selector in their top two bits */
	uint8_t rate;
	uint8_t packet_life;
	uint8_t preference;
	uint8_t reserved[6];
};

/* The bits of a component mask. A selector's is the one below its value's. */
enum path_component {
	PATH_SERVICE_ID,
	PATH_DGID = 2,
	PATH_SGID,
	PATH_DLID,
	PATH_SLID,
	PATH_FLOW_LABEL = 8,
	PATH_HOP_LIMIT,
	PATH_TRAFFIC_CLASS,
	PATH_PKEY = 13,
	PATH_SL = 15,
	PATH_MTU = 17,
	PATH_RATE = 19,
	PATH_PACKET_LIFE = 21,
};

struct member_record {
	struct in6_addr mgid;
	union ibv_gid port_gid;
	__be32 qkey;
	__be16 mlid;
	uint8_t mtu; /* with a selector, as are the rate and the packet life */
	uint8_t traffic_class;
	__be16 pkey;
	uint8_t rate;
	uint8_t packet_life;
	__be32 sl_flow_label_and_hop_limit;
	uint8_t scope_and_join_state;
	uint8_t reserved[7];
};

enum member_component {
	MEMBER_MGID,
	MEMBER_PORT_GID,
	MEMBER_QKEY,
	MEMBER_MLID,
	MEMBER_MTU = 5,
	MEMBER_TRAFFIC_CLASS,
	MEMBER_PKEY,
	MEMBER_RATE = 9,
	MEMBER_SL = 12,
	MEMBER_FLOW_LABEL,
	MEMBER_HOP_LIMIT,
	MEMBER_JOIN_STATE = 16,
};

#define JOIN_STATE_MASK 0xf
#define JOIN_STATES_FULL 0x9 /* a full member, or one that only sends: these may create a group */

enum selector {
	SELECT_GREATER,
	SELECT_LESS,
	SELECT_EXACTLY,
	SELECT_BEST,
};

#define SELECTOR_SHIFT 6
#define SELECTED_VALUE 0x3f

/* The answer to a query, as it grows. */
struct table {
	const struct mad *query;
	struct mad *response; /* has MAD_MAX_MESSAGE bytes */
	size_t stride; /* from one record to the next */
	size_t count;
};

static_assert(SA_HEADERS + MAX_PATHS * sizeof(struct path_record) <= MAD_MAX_MESSAGE, "paths");
static_assert(SA_HEADERS + MAX_GROUPS * sizeof(struct member_record) <= MAD_MAX_MESSAGE, "groups");
/* With a switch for every 16 adapters, there would still be room for all nodes. */
static_assert(SA_HEADERS + UMBRA_MAX_PORTS / 16 * 17 * (sizeof(struct node_record) + 4) <=
		      MAD_MAX_MESSAGE,
	      "nodes");

static bool asks(const struct table *table, unsigned int component)
{
	return be64toh(table->query->sa.component_mask) >> component & 1;
}

static void add_record(struct table *table, const void *record, size_t size)
{
	char *place = (char *)table->response + SA_HEADERS + table->count++ * table->stride;

	memset(place, 0, table->stride);
	memcpy(place, record, size);
}

static uint16_t find_class_port_info(struct table *table)
{
	const struct class_port_info info = { MAD_BASE_VERSION, SA_CLASS_VERSION, 0,
					      htobe32(MAD_RESPONSE_TIME) };

	add_record(table, &info, sizeof(info));
	return 0;
}

static bool node_matches(const struct table *table, const struct node_record *record)
{
	/* Where each component begins, and where the last one ends. */
	static const uint8_t offsets[] = {
		0, 2, 4, 5, 6, 7, 8, 16, 24, 32, 34, 36, 40, 41, 44, 108
	};

	for (unsigned int i = 0; i + 1 < ARRAY_SIZE(offsets); i++)
		if (asks(table, i) &&
		    memcmp((const char *)record + offsets[i], table->query->sa.data + offsets[i],
			   offsets[i + 1] - offsets[i]) != 0)
			return false;
	return true;
}

static uint16_t find_nodes(struct table *table)
{
	for (uint16_t lid = 1; lid <= subnet_top_lid(); lid++) {
		struct node_record record = { .lid = htobe16(lid) };
		uint8_t info[SMP_DATA_SIZE];

		sma_get(node_end_port(lid), SMA_NODE_INFO, 0, info);
		memcpy(record.info, info, sizeof(record.info));
		sma_get(node_end_port(lid), SMA_NODE_DESCRIPTION, 0, record.description);
		if (node_is_reachable(lid) && node_matches(table, &record))
			add_record(table, &record, sizeof(record));
	}
	return 0;
}

static int rank_by_value(uint8_t value)
{
	return value;
}

static int rank_by_rate(uint8_t value)
{
	return (int)rate_of_code(value);
}

/*
 * Lowers a record's @field to the best value that the query's @wanted allows. Returns false if there
 * is none. @rank orders the values, and is not positive for one that does not exist.
 */
static bool select_value(const struct table *table, unsigned int component, uint8_t wanted,
			 int (*rank)(uint8_t value), uint8_t *field)
{
	const enum selector selector =
		asks(table, component - 1) ? wanted >> SELECTOR_SHIFT : SELECT_EXACTLY;
	const int bound = rank(wanted & SELECTED_VALUE), limit = rank(*field & SELECTED_VALUE);
	int best = 0;

	if (!asks(table, component) || selector == SELECT_BEST)
		return true;
	for (uint8_t value = 0; value <= SELECTED_VALUE; value++) {
		const int order = (rank(value) > bound) - (rank(value) < bound);

		if (rank(value) <= best || rank(value) > limit ||
		    order != (selector == SELECT_GREATER) - (selector == SELECT_LESS))
			continue;
		best = rank(value);
		*field = SELECT_EXACTLY << SELECTOR_SHIFT | value;
	}
	return best;
}

/* All paths are alike but for their ends. Returns false if they are not what the query wants. */
static bool describe_path(const struct table *table, const struct path_record *wanted,
			  struct path_record *path)
{
	const struct adapter *adapter = subnet_adapter();
	const uint32_t echoed = (asks(table, PATH_FLOW_LABEL) ? 0xfffff << 8 : 0) |
				(asks(table, PATH_HOP_LIMIT) ? 0xff : 0);

	*path = (struct path_record){
		.service_id = asks(table, PATH_SERVICE_ID) ? wanted->service_id : 0,
		.flow_label_and_hop_limit = wanted->flow_label_and_hop_limit & htobe32(echoed),
		.traffic_class = asks(table, PATH_TRAFFIC_CLASS) ? wanted->traffic_class : 0,
		.reversible_and_count = 0x80,
		.pkey = asks(table, PATH_PKEY) ? wanted->pkey : htobe16(UMBRA_PKEY),
		.qos_class_and_sl =
			asks(table, PATH_SL) ? wanted->qos_class_and_sl & htobe16(0xf) : 0,
		.mtu = SELECT_EXACTLY << SELECTOR_SHIFT | adapter->active_mtu,
		.rate = SELECT_EXACTLY << SELECTOR_SHIFT | adapter_rate_code(adapter),
		.packet_life = SELECT_EXACTLY << SELECTOR_SHIFT | SUBNET_TIMEOUT,
	};
	if (subnet_match_pkey(be16toh(path->pkey)) == IB_PKEY_TABLE_LEN)
		return false;
	return select_value(table, PATH_MTU, wanted->mtu, rank_by_value, &path->mtu) &&
	       select_value(table, PATH_RATE, wanted->rate, rank_by_rate, &path->rate) &&
	       select_value(table, PATH_PACKET_LIFE, wanted->packet_life, rank_by_value,
			    &path->packet_life);
}

struct lid_range {
	unsigned int first, count;
};

/* The nodes that a query allows at one end of a path. Either name may be NULL. */
static uint16_t find_ends(const union ibv_gid *gid, const __be16 *lid, struct lid_range *ends)
{
	*ends = (struct lid_range){ 1, subnet_top_lid() };
	if (gid)
		*ends = (struct lid_range){ subnet_find_gid(*gid), 1 };
	if (!ends->first)
		return SA_INVALID_GID;
	if (lid)
		*ends = (struct lid_range){ be16toh(*lid),
					    be16toh(*lid) - ends->first < ends->count };
	return 0;
}

static uint16_t find_paths(struct table *table)
{
	struct path_record wanted, path;
	struct lid_range from, to;
	uint16_t status;

	memcpy(&wanted, table->query->sa.data, sizeof(wanted));
	status = find_ends(asks(table, PATH_SGID) ? &wanted.sgid : NULL,
			   asks(table, PATH_SLID) ? &wanted.slid : NULL, &from);
	if (!status)
		status = find_ends(asks(table, PATH_DGID) ? &wanted.dgid : NULL,
				   asks(table, PATH_DLID) ? &wanted.dlid : NULL, &to);
	if (status || !describe_path(table, &wanted, &path))
		return status;
	if (from.count * to.count > MAX_PATHS)
		return SA_NO_RESOURCES;

	for (unsigned int i = 0; i < from.count * to.count; i++) {
		const uint16_t slid = from.first + i / to.count, dlid = to.first + i % to.count;

		path.slid = htobe16(slid);
		path.sgid = node_gid(slid);
		path.dlid = htobe16(dlid);
		path.dgid = node_gid(dlid);
		if (node_is_reachable(slid) && node_is_reachable(dlid))
			add_record(table, &path, sizeof(path));
	}
	return 0;
}

static struct member_record describe_group(const struct subnet_group *group)
{
	const struct subnet_group_attr *attr = &group->attr;

	return (struct member_record){
		.mgid = group->mgid,
		.qkey = htobe32(attr->qkey),
		.mlid = htobe16(group->mlid),
		.mtu = SELECT_EXACTLY << SELECTOR_SHIFT | attr->mtu,
		.traffic_class = attr->traffic_class,
		.pkey = htobe16(attr->pkey),
		.rate = SELECT_EXACTLY << SELECTOR_SHIFT | attr->rate,
		.packet_life = SELECT_EXACTLY << SELECTOR_SHIFT | SUBNET_TIMEOUT,
		.sl_flow_label_and_hop_limit =
			htobe32((uint32_t)attr->sl << 28 | attr->flow_label << 8 | attr->hop_limit),
		.scope_and_join_state = group->mgid.s6_addr[1] << 4,
	};
}

/* Whether the group is as the query wants it, whichever its MGID. */
static bool group_suits(const struct table *table, const struct member_record *wanted,
			const struct subnet_group *group)
{
	const struct subnet_group_attr *attr = &group->attr;
	uint8_t mtu = attr->mtu, rate = attr->rate;

	return (!asks(table, MEMBER_MLID) || be16toh(wanted->mlid) == group->mlid) &&
	       (!asks(table, MEMBER_QKEY) || be32toh(wanted->qkey) == attr->qkey) &&
	       (!asks(table, MEMBER_PKEY) ||
		pkeys_match(be16toh(wanted->pkey), attr->pkey | PKEY_FULL_MEMBER)) &&
	       select_value(table, MEMBER_MTU, wanted->mtu, rank_by_value, &mtu) &&
	       (mtu & SELECTED_VALUE) == attr->mtu &&
	       select_value(table, MEMBER_RATE, wanted->rate, rank_by_rate, &rate) &&
	       (rate & SELECTED_VALUE) == attr->rate;
}

/* As for any requester without the subnet manager's key, a group has one record, with no port. */
static uint16_t find_groups(struct table *table)
{
	struct member_record wanted, record;
	struct subnet_group *group = NULL;

	memcpy(&wanted, table->query->sa.data, sizeof(wanted));
	while ((group = subnet_group_next(group))) {
		if ((asks(table, MEMBER_MGID) && !IN6_ARE_ADDR_EQUAL(&wanted.mgid, &group->mgid)) ||
		    !group_suits(table, &wanted, group))
			continue;
		if (table->count == MAX_GROUPS)
			return SA_NO_RESOURCES;
		record = describe_group(group);
		add_record(table, &record, sizeof(record));
	}
	return 0;
}

/* What a join that creates its group has chosen. */
static uint16_t choose_group_attr(const struct table *table, const struct member_record *wanted,
				  struct subnet_group_attr *attr)
{
	const uint32_t word = be32toh(wanted->sl_flow_label_and_hop_limit);
	uint8_t mtu = subnet_adapter()->active_mtu, rate = adapter_rate_code(subnet_adapter());

	if (!(wanted->scope_and_join_state & JOIN_STATES_FULL))
		return SA_INVALID_REQUEST;
	if (!asks(table, MEMBER_QKEY) || !asks(table, MEMBER_PKEY) || !asks(table, MEMBER_SL) ||
	    !asks(table, MEMBER_FLOW_LABEL) || !asks(table, MEMBER_TRAFFIC_CLASS))
		return SA_TOO_FEW_COMPONENTS;
	if (subnet_match_pkey(be16toh(wanted->pkey)) == IB_PKEY_TABLE_LEN ||
	    !select_value(table, MEMBER_MTU, wanted->mtu, rank_by_value, &mtu) ||
	    !select_value(table, MEMBER_RATE, wanted->rate, rank_by_rate, &rate))
		return SA_INVALID_REQUEST;
	*attr = (struct subnet_group_attr){
		.qkey = be32toh(wanted->qkey),
		.flow_label = word >> 8 & 0xfffff,
		.pkey = be16toh(wanted->pkey),
		.sl = word >> 28,
		.traffic_class = wanted->traffic_class,
		.hop_limit = asks(table, MEMBER_HOP_LIMIT) ? word & 0xff : 0,
		.mtu = mtu & SELECTED_VALUE,
		.rate = rate & SELECTED_VALUE,
	};
	return 0;
}

static void add_member(struct table *table, const struct member_record *wanted,
		       const struct subnet_group *group, uint8_t join_state)
{
	struct member_record record = describe_group(group);

	record.port_gid = wanted->port_gid;
	record.scope_and_join_state |= join_state;
	add_record(table, &record, sizeof(record));
}

static uint16_t join_group(struct table *table, const struct member_record *wanted,
			   const struct port *port, uint8_t join_state)
{
	const struct subnet_group *group = subnet_group_find(&wanted->mgid);
	struct subnet_group_attr attr = { 0 };
	struct membership *membership;
	uint16_t status;

	if (group)
		status = group_suits(table, wanted, group) ? 0 : SA_INVALID_REQUEST;
	else
		status = choose_group_attr(table, wanted, &attr);
	if (status)
		return status;
	membership = membership_join(port, &wanted->mgid, &attr, join_state);
	if (!membership)
		return errno == EINVAL ? SA_INVALID_REQUEST : SA_NO_RESOURCES;
	add_member(table, wanted, membership->group, membership_state(membership));
	return 0;
}

static uint16_t leave_group(struct table *table, const struct member_record *wanted,
			    const struct port *port, uint8_t join_state)
{
	struct membership *membership = membership_find(port, subnet_group_find(&wanted->mgid));

	if (!membership || !(membership_state(membership) & join_state))
		return SA_INVALID_REQUEST;
	add_member(table, wanted, membership->group, membership_state(membership) & join_state);
	membership_leave(membership, join_state);
	return 0;
}

/* A Set joins a group, and a Delete leaves it. */
static uint16_t change_membership(struct table *table)
{
	struct member_record wanted;
	const struct port *port;
	uint8_t join_state;
	uint16_t lid;

	if (!asks(table, MEMBER_PORT_GID) || !asks(table, MEMBER_JOIN_STATE))
		return SA_TOO_FEW_COMPONENTS;
	memcpy(&wanted, table->query->sa.data, sizeof(wanted));
	if (!asks(table, MEMBER_MGID))
		wanted.mgid = in6addr_any;
	join_state = wanted.scope_and_join_state & JOIN_STATE_MASK;
	lid = subnet_find_gid(wanted.port_gid);
	port = node_adapter(lid);
	if (!join_state || !port || !node_is_reachable(lid))
		return SA_INVALID_REQUEST;
	if (table->query->hdr.method == MAD_METHOD_SET)
		return join_group(table, &wanted, port, join_state);
	return leave_group(table, &wanted, port, join_state);
}

static const struct {
	uint16_t id;
	size_t size;
	uint16_t (*find)(struct table *table);
	uint16_t (*change)(struct table *table); /* optional */
} attributes[] = {
	{ MAD_ATTR_CLASS_PORT_INFO, 72, find_class_port_info, NULL },
	{ 0x11, sizeof(struct node_record), find_nodes, NULL },
	{ 0x35, sizeof(struct path_record), find_paths, NULL },
	{ 0x38, sizeof(struct member_record), find_groups, change_membership },
};

static uint16_t fill(struct table *table)
{
	const struct mad_header *hdr = &table->query->hdr;
	const bool changes = hdr->method == MAD_METHOD_SET || hdr->method == MAD_METHOD_DELETE;

	if (hdr->class_version != SA_CLASS_VERSION)
		return MAD_STATUS_BAD_VERSION;
	if (!changes && hdr->method != MAD_METHOD_GET && hdr->method != MAD_METHOD_GET_TABLE)
		return MAD_STATUS_BAD_METHOD;
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (attributes[i].id != be16toh(hdr->attr_id) || (changes && !attributes[i].change))
			continue;
		table->stride = align_up(attributes[i].size, 8);
		return changes ? attributes[i].change(table) : attributes[i].find(table);
	}
	return MAD_STATUS_BAD_ATTRIBUTE;
}

void sa_receive(const struct mad_message *request)
{
	const bool wants_table = request->mad->hdr.method == MAD_METHOD_GET_TABLE;
	struct mad *response = malloc(MAD_MAX_MESSAGE);
	struct table table = { .query = request->mad, .response = response };
	uint16_t status = SA_NO_RESOURCES;
	size_t len;

	if (response) {
		*response = (struct mad){ .hdr = request->mad->hdr,
					  .sa.component_mask = request->mad->sa.component_mask };
		status = fill(&table);
	}
	if (!status && !wants_table && table.count != 1)
		status = table.count ? SA_TOO_MANY_RECORDS : SA_NO_RECORDS;
	if (status) {
		mad_refuse(request, status);
		free(response);
		return;
	}

	len = wants_table ? SA_HEADERS + table.count * table.stride : MAD_SIZE;
	mad_turn_round(&response->hdr, 0);
	response->sa.record_words = htobe16(table.stride / 8);
	if (wants_table)
		rmpp_begin(response, len);
	mad_respond(&request->address, response, len);
	free(response);
}
