/* SPDX-License-Identifier: MIT */
/* The adapter profiles that come with Umbra. */
#ifndef UMBRA_ADAPTERS_BUILTIN_H
#define UMBRA_ADAPTERS_BUILTIN_H

#include "base/adapter.h"

/* NULL if none has that name. */
const struct adapter *adapter_find(const char *name);

#endif
