// SPDX-License-Identifier: MIT
/* The server does not replace the receives that it has used, so the client comes to wait for ever. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;

	pair_open(&pair);
	for (int i = 0; i < DEPTH; i++)
		post_recv(&pair.server, pair.server.in, i);
	for (int i = 0; i < 4 * DEPTH; i++) {
		post_send(&pair.client, pair.client.out, i);
		await(&pair.client);
		await(&pair.server);
		if (fixed)
			post_recv(&pair.server, pair.server.in, i);
	}
	pair_close(&pair);
	return EXIT_SUCCESS;
}
