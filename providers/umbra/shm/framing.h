/* SPDX-License-Identifier: MIT */
/* The headers that come before a packet's BTH. */
#ifndef UMBRA_SHM_FRAMING_H
#define UMBRA_SHM_FRAMING_H

#include <stdbool.h>

enum framing {
	FRAMING_ROCE_V2, /* Ethernet, IP and UDP */
	FRAMING_ROCE_V1, /* Ethernet and a GRH */
	FRAMING_IB_GLOBAL, /* an LRH and a GRH */
	FRAMING_IB_LOCAL, /* an LRH alone */
};

static inline bool framing_has_lids(enum framing framing)
{
	return framing >= FRAMING_IB_GLOBAL;
}

#endif
