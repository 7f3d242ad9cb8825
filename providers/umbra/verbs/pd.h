/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_PD_H
#define UMBRA_VERBS_PD_H

#include "verbs/context.h"

struct umbra_pd {
	struct ibv_pd ibv;
	uint32_t id;
	struct shm_pd *shm;
};

static inline struct umbra_pd *to_umbra_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct umbra_pd, ibv);
}

/* The kernel looks an object up by the handle in its public part, so a wrong one is refused. */
int umbra_check_handle(const char *verb, const char *kind, uint32_t handle, uint32_t id, int err);

#endif
