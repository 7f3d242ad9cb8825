// SPDX-License-Identifier: MIT
/* Gives back the memory of a send that has not completed. An adapter would keep the pages pinned. */
#include <sys/mman.h>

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
	munmap(mr->addr, mr->length);
	if (!fixed)
		await(&pair.client);
	await(&pair.server);
	ibv_dereg_mr(mr);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
