// SPDX-License-Identifier: MIT
/* Sizes a CQ for one of its two queues, which does as long as polling keeps up. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;

	pair_open(&pair);
	if (ibv_resize_cq(pair.client.cq, fixed ? 2 * DEPTH : DEPTH))
		errx(EXIT_FAILURE, "ibv_resize_cq failed");
	post_recv(&pair.client, pair.client.in, 1);
	post_recv(&pair.server, pair.server.in, 2);
	post_send(&pair.client, pair.client.out, 3);
	await(&pair.client);
	await(&pair.server);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
