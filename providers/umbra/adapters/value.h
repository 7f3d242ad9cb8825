/* SPDX-License-Identifier: MIT */
/* Reading what follows the colon in a line of a profile. */
#ifndef UMBRA_ADAPTERS_VALUE_H
#define UMBRA_ADAPTERS_VALUE_H

#include "adapters/fields.h"

/*
 * Sets @field of @adapter from @text, which has no space at either end, and lowers it to what
 * Umbra can reach. Returns ENODATA if ibv_devinfo has called it invalid, as it does for a port
 * without a link, or EINVAL with what was expected in *@expected.
 */
int value_read(struct adapter *adapter, const struct field *field, const char *text,
	       const char **expected);

/* The ODP capabilities that the words of @text name. Those of later releases count for none. */
uint32_t value_odp_flags(const char *text);

#endif
