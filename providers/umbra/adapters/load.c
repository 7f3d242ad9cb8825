// SPDX-License-Identifier: MIT
#include "adapters/load.h"

#include <stdio.h>
#include <string.h>

#include "adapters/builtin.h"
#include "adapters/fields.h"
#include "base/util.h"
#include "runtime/log.h"

/* For a link-local address and an IP address, in both versions of RoCE. */
#define MIN_ROCE_GIDS 4

/* The fast path takes messages of up to this size without a look at the limit. */
#define MIN_MESSAGE (1u << 20)

static enum gid_layout choose_gid_layout(const struct listing *listing, enum gid_layout base)
{
	if (listing->link_layer == IBV_LINK_LAYER_INFINIBAND)
		return GIDS_INFINIBAND;
	if (listing->has_roce_v1)
		return GIDS_ROCE_V1_AND_V2;
	if (listing->has_roce_v2 ||
	    (listing->link_layer == IBV_LINK_LAYER_ETHERNET && base != GIDS_ROCE_V1_AND_V2))
		return GIDS_ROCE_V2;
	return base;
}

/* Makes the attributes agree with each other, and with how Umbra works. */
static void reconcile(struct adapter *adapter)
{
	if (!adapter->max_mw)
		adapter->device_cap_flags &=
			~(uint64_t)(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	if (!adapter->max_srq)
		adapter->device_cap_flags &= ~(uint64_t)(IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC);
	if (adapter->timestamp_mask)
		adapter->timestamp_mask = default_adapter.timestamp_mask;
	adapter->max_sge_rd = min_u64(adapter->max_sge_rd, adapter->max_sge);
	adapter->active_mtu = min_u64(adapter->active_mtu, adapter->max_mtu);
	adapter->max_msg_sz = max_u64(adapter->max_msg_sz, MIN_MESSAGE);
	if (!adapter_is_infiniband(adapter))
		adapter->gid_tbl_len = max_u64(adapter->gid_tbl_len & ~1u, MIN_ROCE_GIDS);

	memset(adapter->hca_type, 0, sizeof(adapter->hca_type));
	if (adapter->vendor_id == MELLANOX_OUI)
		snprintf(adapter->hca_type, sizeof(adapter->hca_type), "MT%u",
			 adapter->vendor_part_id);
}

static void apply(struct adapter *adapter, const char *name, const struct listing *listing)
{
	for (const struct field *field = adapter_fields; field->name; field++)
		if (listing->given & field_bit(field) ||
		    (listing->is_complete && field->traits & FIELD_OPTIONAL))
			field_copy(adapter, &listing->values, field);
	memset(adapter->name, 0, sizeof(adapter->name));
	snprintf(adapter->name, sizeof(adapter->name), "%s", name);
	adapter->gid_layout = choose_gid_layout(listing, adapter->gid_layout);
	adapter->is_strict = true;
	reconcile(adapter);
}

static void report_builtin(void *name, unsigned int line, const char *message)
{
	umbra_print("the profile %s, line %u: %s", (const char *)name, line, message);
}

bool adapter_find(const char *name, struct adapter *adapter)
{
	const struct builtin_profile *profile = builtin_profiles;
	struct listing listing;

	while (profile->name && strcmp(profile->name, name) != 0)
		profile++;
	*adapter = default_adapter;
	if (!profile->text)
		return profile->name;
	if (!listing_read(profile->text, &listing, report_builtin, (void *)name))
		return false;
	apply(adapter, name, &listing);
	return true;
}

static struct adapter nearest_builtin(const struct listing *listing)
{
	const bool is_infiniband = listing->link_layer == IBV_LINK_LAYER_INFINIBAND;
	struct adapter adapter;

	for (const struct builtin_profile *profile = builtin_profiles; profile->name; profile++)
		if (adapter_find(profile->name, &adapter) &&
		    adapter.vendor_id == listing->values.vendor_id &&
		    adapter_is_infiniband(&adapter) == is_infiniband)
			return adapter;
	return default_adapter;
}

bool adapter_load(const char *name, const char *text, struct adapter *adapter,
		  listing_report_fn *report, void *user)
{
	struct listing listing;

	if (!listing_read(text, &listing, report, user))
		return false;
	if (*listing.like && !adapter_find(listing.like, adapter)) {
		report(user, listing.like_line, "like names none of `umbra show adapters`");
		return false;
	}
	if (!*listing.like && !listing.link_layer) {
		report(user, listing.line,
		       "the device has no port with a link_layer: is its output cut short?");
		return false;
	}
	if (!*listing.like)
		*adapter = nearest_builtin(&listing);
	if (!*listing.like && !(listing.given & field_bit(field_find("max_qp"))))
		report(user, listing.line,
		       adapter->is_strict ?
			       "no limits are given, as without -v; taking those of this vendor's profile" :
			       "no limits are given, as without -v; taking Umbra's own");
	apply(adapter, name, &listing);
	return true;
}
