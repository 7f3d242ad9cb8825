/* SPDX-License-Identifier: MIT */
/* Reading the text of a profile: the output of ibv_devinfo, and a few lines of Umbra's own. */
#ifndef UMBRA_ADAPTERS_LISTING_H
#define UMBRA_ADAPTERS_LISTING_H

#include "base/adapter.h"

/* What a text says of one port, and of its device. */
struct listing {
	struct adapter values;
	uint64_t given; /* a field_bit() for each of those that it has */
	char like[32]; /* the profile that it asks to start from, or empty */
	unsigned int like_line;
	unsigned int line; /* where its device begins */
	char device[64];
	char port[8];
	uint8_t link_layer; /* IBV_LINK_LAYER_UNSPECIFIED if it has none */
	bool is_active;
	bool is_complete; /* with -v, so an optional field that it lacks is zero */
	bool has_roce_v1;
	bool has_roce_v2;
};

/* Gets each remark on a text, and the reason for a failure. @line is zero for the whole text. */
typedef void listing_report_fn(void *user, unsigned int line, const char *message);

/*
 * Reads @text, and gives its first active port, or else its first. Returns false, having reported
 * why, at the first line that makes no sense.
 */
bool listing_read(const char *text, struct listing *listing, listing_report_fn *report, void *user);

#endif
