// SPDX-License-Identifier: MIT
/* The attributes are those of section 14.2.5 of the InfiniBand specification. */
#include "umbrad/mad/sma.h"

#define SMA_CLASS_VERSION 1

#define UNICAST_LIDS 0xc000
#define LIDS_PER_BLOCK SMP_DATA_SIZE

/* The values of PortInfo's fields. */
enum {
	PHYS_POLLING = 2,
	PHYS_DISABLED = 3,
	PHYS_LINK_UP = 5,
	SPEED_QDR = 4, /* what a faster link shows in the older field */
	EXT_SPEED_NDR = 8, /* the last that its field can hold */
	VL_0_ONLY = 1,
};

#define SM_STATE_MASTER 3

struct __attribute__((packed)) node_info {
	uint8_t base_version;
	uint8_t class_version;
	uint8_t node_type;
	uint8_t num_ports;
	__be64 system_guid;
	__be64 node_guid;
	__be64 port_guid;
	__be16 partition_cap;
	__be16 device_id;
	__be32 revision;
	__be32 local_port_and_vendor;
};

/* A name with "and" has its first field in the upper bits. */
struct port_info {
	__be64 m_key;
	__be64 gid_prefix;
	__be16 lid;
	__be16 sm_lid;
	__be32 capabilities;
	__be16 diag_code;
	__be16 m_key_lease;
	uint8_t local_port;
	uint8_t width_enabled;
	uint8_t width_supported;
	uint8_t width_active;
	uint8_t speed_supported_and_state;
	uint8_t phys_state_and_default;
	uint8_t lmc;
	uint8_t speed_active_and_enabled;
	uint8_t neighbor_mtu_and_sm_sl;
	uint8_t vl_cap_and_init_type;
	uint8_t vl_arbitration[3];
	uint8_t mtu_cap;
	uint8_t stall_and_hoq_life;
	uint8_t vls_and_enforcement;
	__be16 m_key_violations;
	__be16 pkey_violations;
	__be16 qkey_violations;
	uint8_t guid_cap;
	uint8_t subnet_timeout;
	uint8_t response_time;
	uint8_t thresholds_and_hints[9];
	uint8_t ext_speed_active_and_supported;
	uint8_t ext_speed_enabled;
};
static_assert(sizeof(struct port_info) == SMP_DATA_SIZE, "PortInfo");

struct switch_info {
	__be16 linear_cap;
	__be16 random_cap;
	__be16 multicast_cap;
	__be16 linear_top;
	uint8_t default_ports[3];
	uint8_t life_time_and_state_change;
};

struct __attribute__((packed)) sm_info {
	__be64 guid;
	__be64 sm_key;
	__be32 activity;
	uint8_t priority_and_state;
};

static uint16_t get_node_description(struct node_port at, uint32_t modifier, void *data)
{
	const struct sysfs_text description = node_description(at.lid);

	memcpy(data, description.text, strnlen(description.text, SMP_DATA_SIZE));
	return 0;
}

static uint16_t get_node_info(struct node_port at, uint32_t modifier, void *data)
{
	/* A switch has the ids of no real one, whose private attributes tools would ask for. */
	const struct adapter *kind = node_adapter(at.lid) ? subnet_adapter() : &default_adapter;
	const struct node_info info = {
		.base_version = MAD_BASE_VERSION,
		.class_version = SMA_CLASS_VERSION,
		.node_type = node_adapter(at.lid) ? IBV_NODE_CA : IBV_NODE_SWITCH,
		.num_ports = node_num_ports(at.lid),
		.system_guid = htobe64(node_guid(at.lid)),
		.node_guid = htobe64(node_guid(at.lid)),
		.port_guid = node_gid(at.lid).global.interface_id,
		.partition_cap = htobe16(IB_PKEY_TABLE_LEN),
		.device_id = htobe16(kind->vendor_part_id),
		.revision = htobe32(kind->hw_ver),
		.local_port_and_vendor =
			htobe32((uint32_t)at.num << 24 | (kind->vendor_id & 0xffffff)),
	};

	memcpy(data, &info, sizeof(info));
	return 0;
}

/* Multicast does not go by the switches' tables, so they have none. */
static uint16_t get_switch_info(struct node_port at, uint32_t modifier, void *data)
{
	const struct switch_info info = {
		.linear_cap = htobe16(UNICAST_LIDS),
		.linear_top = htobe16(subnet_top_lid()),
		.life_time_and_state_change = SUBNET_TIMEOUT << 3,
	};

	if (node_adapter(at.lid))
		return MAD_STATUS_BAD_ATTRIBUTE;
	memcpy(data, &info, sizeof(info));
	return 0;
}

static uint16_t get_guid_info(struct node_port at, uint32_t block, void *data)
{
	const __be64 guid = node_gid(at.lid).global.interface_id;

	if (block)
		return MAD_STATUS_BAD_VALUE;
	memcpy(data, &guid, sizeof(guid));
	return 0;
}

static void describe_link(struct port_info *info, struct node_port port)
{
	const struct adapter *adapter = subnet_adapter();
	const bool up = !port.num || link_is_up(port);
	const uint8_t down = node_adapter(port.lid) ? PHYS_DISABLED : PHYS_POLLING;
	const uint8_t speed = min_u64(adapter->active_speed, SPEED_QDR), speeds = 2 * speed - 1;
	/* Verbs number the speeds with one bit each, and the extended ones from FDR's. */
	const uint8_t ext_speed = min_u64(adapter->active_speed / SPEED_FDR, EXT_SPEED_NDR);
	const uint8_t ext_speeds = ext_speed ? 2 * ext_speed - 1 : 0;

	info->width_enabled = info->width_supported = adapter->active_width | 1;
	info->width_active = adapter->active_width;
	info->speed_supported_and_state = speeds << 4 | (up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	info->phys_state_and_default = (up ? PHYS_LINK_UP : down) << 4 | PHYS_POLLING;
	info->speed_active_and_enabled = speed << 4 | speeds;
	info->ext_speed_active_and_supported = ext_speed << 4 | ext_speeds;
	info->ext_speed_enabled = ext_speeds;
	info->neighbor_mtu_and_sm_sl = adapter->active_mtu << 4;
	info->mtu_cap = adapter->max_mtu;
	info->vl_cap_and_init_type = adapter->max_vl_num << 4;
	info->vls_and_enforcement = VL_0_ONLY << 4;
}

static void describe_end_port(struct port_info *info, uint16_t lid)
{
	const struct port *port = node_adapter(lid);
	const uint32_t caps = adapter_port_caps(subnet_adapter()) & ~(port ? 0 : IBV_PORT_CM_SUP);

	info->gid_prefix = node_gid(lid).global.subnet_prefix;
	info->lid = htobe16(lid);
	info->sm_lid = htobe16(SM_LID);
	info->capabilities = htobe32(caps | (lid == SM_LID ? IBV_PORT_SM : 0));
	info->guid_cap = 1;
	info->subnet_timeout = SUBNET_TIMEOUT;
	info->response_time = MAD_RESPONSE_TIME;
	if (!port)
		return;
	info->pkey_violations = htobe16(min_u64(port->shm->bad_pkeys, UINT16_MAX));
	info->qkey_violations = htobe16(min_u64(port->shm->bad_qkeys, UINT16_MAX));
}

/* The modifier's top bit says that the asker knows of extended speeds. */
static uint16_t get_port_info(struct node_port at, uint32_t modifier, void *data)
{
	const uint32_t num = modifier & INT32_MAX;
	const struct node_port port = { at.lid, num ? num : node_end_port(at.lid).num };
	struct port_info info = { .local_port = at.num };

	if (num > node_num_ports(at.lid))
		return MAD_STATUS_BAD_VALUE;
	describe_link(&info, port);
	if (port.num == node_end_port(at.lid).num)
		describe_end_port(&info, at.lid);
	memcpy(data, &info, sizeof(info));
	return 0;
}

/* The modifier has a switch's port above the block. Only port 0 has a table. */
static uint16_t get_pkey_table(struct node_port at, uint32_t modifier, void *data)
{
	__be16 pkeys[IB_PKEY_TABLE_LEN];

	if (node_adapter(at.lid) ? (uint16_t)modifier : modifier)
		return MAD_STATUS_BAD_VALUE;
	for (unsigned int i = 0; i < IB_PKEY_TABLE_LEN; i++)
		pkeys[i] = htobe16(subnet_pkey(i));
	memcpy(data, pkeys, sizeof(pkeys));
	return 0;
}

static uint16_t get_forwarding_table(struct node_port at, uint32_t block, void *data)
{
	uint8_t *ports = data;

	if (node_adapter(at.lid))
		return MAD_STATUS_BAD_ATTRIBUTE;
	if (block >= UNICAST_LIDS / LIDS_PER_BLOCK)
		return MAD_STATUS_BAD_VALUE;
	for (unsigned int i = 0; i < LIDS_PER_BLOCK; i++)
		ports[i] = node_route(at.lid, block * LIDS_PER_BLOCK + i);
	return 0;
}

/* Standby managers watch the activity count to see that the master lives. It counts seconds. */
static uint16_t get_sm_info(struct node_port at, uint32_t modifier, void *data)
{
	const struct sm_info info = { .guid = node_gid(SM_LID).global.interface_id,
				      .activity = htobe32(umbra_now() / NSEC_PER_SEC),
				      .priority_and_state = SM_STATE_MASTER };

	if (at.lid != SM_LID)
		return MAD_STATUS_BAD_ATTRIBUTE;
	memcpy(data, &info, sizeof(info));
	return 0;
}

static uint16_t (*const getters[])(struct node_port at, uint32_t modifier, void *data) = {
	[SMA_NODE_DESCRIPTION] = get_node_description,
	[SMA_NODE_INFO] = get_node_info,
	[SMA_SWITCH_INFO] = get_switch_info,
	[SMA_GUID_INFO] = get_guid_info,
	[SMA_PORT_INFO] = get_port_info,
	[SMA_PKEY_TABLE] = get_pkey_table,
	[SMA_LINEAR_FORWARDING_TABLE] = get_forwarding_table,
	[SMA_SM_INFO] = get_sm_info,
};

uint16_t sma_get(struct node_port at, uint16_t attribute, uint32_t modifier,
		 uint8_t data[SMP_DATA_SIZE])
{
	memset(data, 0, SMP_DATA_SIZE);
	if (attribute >= ARRAY_SIZE(getters) || !getters[attribute])
		return MAD_STATUS_BAD_ATTRIBUTE;
	return getters[attribute](at, modifier, data);
}

bool sma_answer(struct node_port at, struct mad *mad)
{
	struct mad_header *hdr = &mad->hdr;
	uint16_t status;

	if (!mad_is_get_or_set(hdr))
		return false;
	/* The response to a Set has the attribute as it is afterwards. */
	status = sma_get(at, be16toh(hdr->attr_id), be32toh(hdr->attr_mod), mad->smp.data);
	if (hdr->class_version != SMA_CLASS_VERSION)
		status = MAD_STATUS_BAD_VERSION;
	else if (hdr->method == MAD_METHOD_SET)
		status = MAD_STATUS_BAD_ATTRIBUTE;
	mad_turn_round(hdr, status);
	return true;
}
