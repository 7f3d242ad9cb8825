// SPDX-License-Identifier: MIT
/* Polls once, as if a request completed while it is posted. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;
	struct ibv_wc wc;

	pair_open(&pair);
	if (try_write(&pair.client, pair.server.in, 0, 1, IBV_SEND_SIGNALED))
		errx(EXIT_FAILURE, "ibv_post_send failed");
	if (fixed)
		await(&pair.client);
	else if (ibv_poll_cq(pair.client.cq, 1, &wc) != 1)
		errx(EXIT_FAILURE, "the write has not completed");
	pair_close(&pair);
	return EXIT_SUCCESS;
}
