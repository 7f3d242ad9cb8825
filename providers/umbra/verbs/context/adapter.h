/* SPDX-License-Identifier: MIT */
/* Refusing what the fabric's adapter profile lacks. */
#ifndef UMBRA_VERBS_CONTEXT_ADAPTER_H
#define UMBRA_VERBS_CONTEXT_ADAPTER_H

#include "verbs/context/context.h"

static inline const struct adapter *umbra_adapter(struct ibv_context *context)
{
	return &to_umbra_context(context)->view->fabric->settings.adapter;
}

/* Refuses with @err, and says that the profile is the cause. */
static inline int umbra_refuse_feature(struct ibv_context *context, const char *verb, int err,
				       enum adapter_feature feature)
{
	return umbra_refuse(err, "%s: the adapter profile %.31s has no %s", verb,
			    umbra_adapter(context)->name, adapter_features[feature].phrase);
}

/* Returns 0 if the adapter has @feature, and else refuses with EOPNOTSUPP. */
static inline int umbra_require(struct ibv_context *context, const char *verb,
				enum adapter_feature feature)
{
	if (adapter_has(umbra_adapter(context), feature))
		return 0;
	return umbra_refuse_feature(context, verb, EOPNOTSUPP, feature);
}

#endif
