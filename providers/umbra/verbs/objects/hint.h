/* SPDX-License-Identifier: MIT */
/* The first mistakes that people make in an address vector: see umbra_hint(). */
#ifndef UMBRA_VERBS_OBJECTS_HINT_H
#define UMBRA_VERBS_OBJECTS_HINT_H

#include "verbs/objects/objects.h"

/* Each refuses @attr of @verb, whose port exists, as umbra_refuse() does. */
int umbra_refuse_lid(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr);
int umbra_refuse_sgid(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr);
int umbra_refuse_zero_dgid(const char *verb);

/* These two are for an address that Linux would take, and that may then lead nowhere. */
void umbra_hint_wire(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr);
void umbra_hint_peer(struct umbra_context *ctx, const struct ibv_qp_attr *attr);

#endif
