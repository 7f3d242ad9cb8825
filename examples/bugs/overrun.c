// SPDX-License-Identifier: MIT
/* Writes records behind a header, and forgets the header when it works out how many fit. */
#include "pair.h"

#define HEADER_SIZE 16

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;
	size_t records = (BUFFER_SIZE - (fixed ? HEADER_SIZE : 0)) / MESSAGE_SIZE;

	pair_open(&pair);
	for (size_t i = 0; i < records; i++) {
		if (try_write(&pair.client, pair.server.in, HEADER_SIZE + i * MESSAGE_SIZE, i,
			      IBV_SEND_SIGNALED))
			errx(EXIT_FAILURE, "ibv_post_send failed");
		await(&pair.client);
	}
	pair_close(&pair);
	return EXIT_SUCCESS;
}
