// SPDX-License-Identifier: MIT
#include "adapters/fields.h"

#include <assert.h>
#include <string.h>

#include "base/util.h"

#define MEMBER(member) offsetof(struct adapter, member), sizeof(default_adapter.member)
#define FIELD(member) #member, MEMBER(member)

#define REQUIRED_LIMIT (FIELD_LIMIT | FIELD_NOT_ZERO)

const struct field adapter_fields[] = {
	{ "hca_id", MEMBER(device_prefix), SYNTAX_DEVICE, 0 },
	{ FIELD(fw_ver), SYNTAX_TEXT, 0 },
	{ FIELD(vendor_id), SYNTAX_NUMBER, 0 },
	{ FIELD(vendor_part_id), SYNTAX_NUMBER, 0 },
	{ FIELD(hw_ver), SYNTAX_NUMBER, 0 },
	{ FIELD(board_id), SYNTAX_TEXT, FIELD_OPTIONAL },
	{ FIELD(max_mr_size), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(page_size_cap), SYNTAX_NUMBER, FIELD_FLAGS },
	{ FIELD(max_qp), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_qp_wr), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(device_cap_flags), SYNTAX_NUMBER, FIELD_FLAGS },
	{ FIELD(max_sge), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_sge_rd), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_cq), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_cqe), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_mr), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_pd), SYNTAX_NUMBER, REQUIRED_LIMIT },
	{ FIELD(max_qp_rd_atom), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_qp_init_rd_atom), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(atomic_cap), SYNTAX_ATOMIC, FIELD_LIMIT },
	{ FIELD(max_mw), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_mcast_grp), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_mcast_qp_attach), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_ah), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_srq), SYNTAX_NUMBER, FIELD_LIMIT },
	{ FIELD(max_srq_wr), SYNTAX_NUMBER, FIELD_LIMIT | FIELD_OPTIONAL },
	{ FIELD(max_srq_sge), SYNTAX_NUMBER, FIELD_LIMIT | FIELD_OPTIONAL },
	{ FIELD(general_odp_caps), SYNTAX_ODP, FIELD_FLAGS | FIELD_OPTIONAL },
	{ FIELD(rc_odp_caps), SYNTAX_ODP, FIELD_FLAGS | FIELD_OPTIONAL },
	{ FIELD(uc_odp_caps), SYNTAX_ODP, FIELD_FLAGS | FIELD_OPTIONAL },
	{ FIELD(ud_odp_caps), SYNTAX_ODP, FIELD_FLAGS | FIELD_OPTIONAL },
	{ FIELD(xrc_odp_caps), SYNTAX_ODP, FIELD_FLAGS | FIELD_OPTIONAL },
	{ FIELD(timestamp_mask), SYNTAX_NUMBER, FIELD_OPTIONAL },
	{ FIELD(max_cq_count), SYNTAX_NUMBER, FIELD_LIMIT | FIELD_OPTIONAL },
	{ FIELD(max_cq_period), SYNTAX_NUMBER, FIELD_LIMIT | FIELD_OPTIONAL },
	{ FIELD(max_dm_size), SYNTAX_NUMBER, FIELD_LIMIT | FIELD_OPTIONAL },
	{ FIELD(num_comp_vectors), SYNTAX_NUMBER, FIELD_NOT_ZERO },

	{ FIELD(max_mtu), SYNTAX_MTU, FIELD_OF_PORT },
	{ FIELD(active_mtu), SYNTAX_MTU, FIELD_OF_PORT },
	{ FIELD(max_msg_sz), SYNTAX_NUMBER, FIELD_OF_PORT | REQUIRED_LIMIT },
	{ FIELD(max_vl_num), SYNTAX_VLS, FIELD_OF_PORT },
	{ FIELD(gid_tbl_len), SYNTAX_NUMBER, FIELD_OF_PORT | REQUIRED_LIMIT },
	{ FIELD(active_width), SYNTAX_WIDTH, FIELD_OF_PORT },
	{ FIELD(active_speed), SYNTAX_SPEED, FIELD_OF_PORT },

	{ FIELD(max_inline_data), SYNTAX_NUMBER, FIELD_OF_FILE | FIELD_LIMIT },
	{ FIELD(lacks), SYNTAX_FEATURES, FIELD_OF_FILE },
	{ "keys", MEMBER(separate_keys), SYNTAX_KEYS, FIELD_OF_FILE },
	{ 0 },
};

static_assert(ARRAY_SIZE(adapter_fields) <= 64, "a set of fields is one word");

const struct field *field_find(const char *name)
{
	for (const struct field *field = adapter_fields; field->name; field++)
		if (!strcmp(field->name, name))
			return field;
	return NULL;
}

uint64_t field_get(const struct adapter *adapter, const struct field *field)
{
	const void *member = (const char *)adapter + field->offset;

	return field->size == sizeof(uint64_t) ? *(const uint64_t *)member :
						 *(const uint32_t *)member;
}

void field_set(struct adapter *adapter, const struct field *field, uint64_t value)
{
	void *member = (char *)adapter + field->offset;

	if (field->size == sizeof(uint64_t))
		*(uint64_t *)member = value;
	else
		*(uint32_t *)member = value;
}

void field_copy(struct adapter *to, const struct adapter *from, const struct field *field)
{
	memcpy((char *)to + field->offset, (const char *)from + field->offset, field->size);
}

uint64_t field_within_reach(const struct field *field, uint64_t value)
{
	const uint64_t ours = field_get(&default_adapter, field);

	if (field->traits & FIELD_FLAGS)
		return value & ours;
	return field->traits & FIELD_LIMIT ? min_u64(value, ours) : value;
}
