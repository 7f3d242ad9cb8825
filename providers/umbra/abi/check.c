// SPDX-License-Identifier: MIT
/*
 * Releases that share an ABI number can still differ in layout, and a plugin built for the wrong
 * one corrupts the heap. So the running library is tried out on scratch objects, each with room
 * for whatever it may have grown to.
 */
#include <stdlib.h>
#include <string.h>

#include "abi/private.h"

#define ROOM_TO_GROW 2048

static bool qp_matches(void)
{
	struct {
		struct abi_qp qp;
		char room[ROOM_TO_GROW];
	} scratch = { .qp.mask = ABI_QP_EXTENDED };

	return ibv_qp_to_qp_ex(&scratch.qp.ex.qp_base) != NULL;
}

/* Gives each operation a distinct address, and looks for those that libibverbs makes public. */
static bool slots_match(struct verbs_context *context)
{
	const struct ibv_context_ops *public = &context->context.ops;
	uintptr_t markers[sizeof(struct umbra_ops) / sizeof(uintptr_t)];
	struct umbra_ops ops;

	for (size_t i = 0; i < sizeof(markers) / sizeof(markers[0]); i++)
		markers[i] = i + 1;
	memcpy(&ops, markers, sizeof(ops));
	abi_set_ops(context, &ops);

	return public->alloc_mw == ops.alloc_mw && public->dealloc_mw == ops.dealloc_mw &&
	       public->poll_cq == ops.poll_cq && public->post_send == ops.post_send &&
	       context->query_rt_values == ops.query_rt_values &&
	       public->req_notify_cq == ops.req_notify_cq;
}

static bool context_matches(void)
{
	/* The reference keeps libibverbs from releasing the device along with the context. */
	struct abi_device device = { .references = 1 };
	struct verbs_context *context;
	bool matches;

	context = _verbs_init_and_alloc_context(&device.ibv, -1, sizeof(*context) + ROOM_TO_GROW, 0,
						0);
	if (!context)
		return false;
	matches = context->sz == sizeof(*context) && slots_match(context);
	verbs_uninit_context(context);
	free(context);
	return matches;
}

bool abi_layout_matches(void)
{
	return qp_matches() && context_matches();
}
