/* SPDX-License-Identifier: MIT */
/* Compare-and-swap and fetch-and-add on any client's memory. */
#ifndef UMBRA_DEVICE_ATOMIC_H
#define UMBRA_DEVICE_ATOMIC_H

#include "device/memory.h"

/*
 * Executes @wqe on the aligned word at @span, in one order with every other atomic of the fabric.
 * Unless the result is COPY_OK, the word has not changed.
 */
enum copy_result atomic_execute(struct step *step, const struct span *span,
				const struct send_wqe *wqe, uint64_t *old);

#endif
