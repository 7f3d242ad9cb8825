// SPDX-License-Identifier: MIT
/* Registers a buffer for one send, and deregisters it as soon as that has been posted. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;
	struct ibv_mr *mr;

	pair_open(&pair);
	mr = buffer_alloc(pair.pd, 0);
	post_recv(&pair.server, pair.server.in, 1);
	post_send(&pair.client, mr, 2);
	if (fixed)
		await(&pair.client);
	buffer_free(mr);
	if (!fixed)
		await(&pair.client);
	await(&pair.server);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
