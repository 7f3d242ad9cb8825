/* SPDX-License-Identifier: MIT */
/* Making an adapter from the text of a profile, Umbra's or a user's. */
#ifndef UMBRA_ADAPTERS_LOAD_H
#define UMBRA_ADAPTERS_LOAD_H

#include "adapters/listing.h"

/* Returns false unless one of builtin_profiles[] has @name. */
bool adapter_find(const char *name, struct adapter *adapter);

/*
 * Reads a user's @text, as listing_read() does. What it leaves open comes from the profile that it
 * names, or else from the one of the same vendor and link layer, or else from the default adapter.
 */
bool adapter_load(const char *name, const char *text, struct adapter *adapter,
		  listing_report_fn *report, void *user);

#endif
