/* SPDX-License-Identifier: MIT */
/* What the probes of the device share. A failure ends the program. */
#ifndef BENCH_VERBS_H
#define BENCH_VERBS_H

#include <infiniband/verbs.h>

#include "probe.h"

/* For calls that return an errno. */
void check(int err, const char *what);

/* In a context of its own. */
struct ibv_pd *open_pd(void);

void connect_qp(struct ibv_qp *qp, uint32_t peer);
void await_success(struct ibv_cq *cq);

#endif
