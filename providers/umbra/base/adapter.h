/* SPDX-License-Identifier: MIT */
/* An adapter profile: the kind of adapter that all devices of a fabric imitate. */
#ifndef UMBRA_BASE_ADAPTER_H
#define UMBRA_BASE_ADAPTER_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

enum gid_layout {
	GIDS_ADDRESSES, /* a RoCEv2 entry for each IP address */
	GIDS_ROCE_V2, /* the same, after one for the port's link-local address */
	GIDS_ROCE_V1_AND_V2, /* as that, with a RoCEv1 entry before each */
	GIDS_INFINIBAND, /* the subnet's prefix and the port's GUID */
};

/* It has no pointers and no padding, so it can be stored, shared and compared as bytes. */
struct adapter {
	char name[32];
	char device_prefix[16]; /* before the device's number */
	uint32_t gid_layout; /* enum gid_layout */
};

extern const struct adapter default_adapter;

static inline bool adapter_is_infiniband(const struct adapter *adapter)
{
	return adapter->gid_layout == GIDS_INFINIBAND;
}

#endif
