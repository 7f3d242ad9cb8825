/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_BASE_IDENTITY_H
#define UMBRA_BASE_IDENTITY_H

#include <stdint.h>
#include <stdlib.h>

/*
 * A digest of all of the device's sources, as 14 hexadecimal digits. What a shared structure or a
 * message means depends on the code that uses it too, so only parts with the same digest work
 * together. The compiler, its options and the release of rdma-core do not enter it.
 */
extern const char umbra_build_id[];

static inline uint64_t umbra_build_number(void)
{
	return strtoull(umbra_build_id, NULL, 16);
}

#endif
