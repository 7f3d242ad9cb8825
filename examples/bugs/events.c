// SPDX-License-Identifier: MIT
/* Does not acknowledge a completion event, and so hangs when it destroys the CQ. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;
	struct ibv_cq *cq;
	void *context;

	pair_open(&pair);
	post_recv(&pair.server, pair.server.in, 1);
	ibv_req_notify_cq(pair.server.cq, 0);
	post_send(&pair.client, pair.client.out, 2);
	if (ibv_get_cq_event(pair.server.channel, &cq, &context))
		err(EXIT_FAILURE, "ibv_get_cq_event");
	if (fixed)
		ibv_ack_cq_events(cq, 1);
	await(&pair.server);
	await(&pair.client);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
