// SPDX-License-Identifier: MIT
/* Echoes a message that it knows has been sent, without polling the receive's completion first. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;

	pair_open(&pair);
	post_recv(&pair.client, pair.client.in, 1);
	post_recv(&pair.server, pair.server.in, 2);
	snprintf(pair.client.out->addr, MESSAGE_SIZE, "hello");
	post_send(&pair.client, pair.client.out, 3);
	await(&pair.client);

	if (fixed)
		await(&pair.server);
	memcpy(pair.server.out->addr, pair.server.in->addr, MESSAGE_SIZE);
	post_send(&pair.server, pair.server.out, 4);
	if (!fixed)
		await(&pair.server);
	await(&pair.server);

	await(&pair.client);
	printf("the echo is \"%.16s\"\n", (char *)pair.client.in->addr);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
