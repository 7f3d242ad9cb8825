/* SPDX-License-Identifier: MIT */
/* Partitions. All ports of a fabric have the same table of P_Keys. */
#ifndef UMBRA_SHM_PKEY_H
#define UMBRA_SHM_PKEY_H

#include "base/util.h"
#include "shm/shm.h"

#define PKEY_FULL_MEMBER 0x8000
#define IB_PKEY_TABLE_LEN 8

static inline uint32_t pkey_table_len(const struct shm_fabric *fabric)
{
	return adapter_is_infiniband(&fabric->settings.adapter) ? IB_PKEY_TABLE_LEN : 1;
}

/* Zero if the entry is empty, or beyond the table. */
static inline uint16_t pkey_at(const struct shm_fabric *fabric, uint32_t index)
{
	/* After the default partition, two to test with: each as a full and as a limited member. */
	static const uint16_t table[IB_PKEY_TABLE_LEN] = { UMBRA_PKEY, 0x8001, 0x0001, 0x8002,
							   0x0002 };

	return index < pkey_table_len(fabric) ? table[index] : 0;
}

/* Partition 0 is invalid, and two limited members cannot talk. */
static inline bool pkeys_match(uint16_t a, uint16_t b)
{
	return a & ~PKEY_FULL_MEMBER && !((a ^ b) & ~PKEY_FULL_MEMBER) &&
	       (a | b) & PKEY_FULL_MEMBER;
}

#endif
