/* SPDX-License-Identifier: MIT */
/* The requests that change a key: binding a window, fast registration and invalidation. */
#ifndef UMBRA_DEVICE_REKEY_H
#define UMBRA_DEVICE_REKEY_H

#include "device/step.h"

/* Executes @wqe, which is of class OP_LOCAL and followed by the @count entries at @sges. */
enum outcome rekey_execute(struct step *step, struct shm_qp *qp, uint32_t qpn,
			   const struct send_wqe *wqe, const struct wqe_sge *sges, uint32_t count);

/*
 * Whether QP @qpn of @pd may invalidate @key, and if @commit, does so. On refusal step->why is set.
 * Copies in flight are for the poller to wait for, before it reports the invalidation.
 */
bool rekey_invalidate(struct step *step, uint32_t key, uint32_t pd, uint32_t qpn, bool commit);

#endif
