// SPDX-License-Identifier: MIT
/* Prepares the next message in a buffer that the last send may not have read yet. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;

	pair_open(&pair);
	post_recv(&pair.server, pair.server.in, 1);
	snprintf(pair.client.out->addr, MESSAGE_SIZE, "first");
	post_send(&pair.client, pair.client.out, 2);
	if (fixed)
		await(&pair.client);
	snprintf(pair.client.out->addr, MESSAGE_SIZE, "second");
	if (!fixed)
		await(&pair.client);

	await(&pair.server);
	printf("the server got \"%s\"\n", (char *)pair.server.in->addr);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
