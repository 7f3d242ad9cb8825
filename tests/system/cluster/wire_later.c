// SPDX-License-Identifier: MIT
/*
 * A second command puts a running fabric on the wire, and so changes GID 0 under programs that have
 * read it. WIRE_COMMAND is that command, and WIRE_GID what it brings.
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "support/work.h"

static void send_both_ways(struct pair pair)
{
	ptrdiff_t start = pair.local->config.qp_type == IBV_QPT_UD ? GRH_SIZE : 0;

	transfer(pair.local, .opcode = IBV_WR_SEND, .length = 100, .remote_offset = start);
	transfer(pair.peer, .opcode = IBV_WR_SEND, .length = 100, .remote_offset = start);
}

static void reconnect_as(struct pair pair, union ibv_gid local, union ibv_gid peer)
{
	pair.local->gid = local;
	pair.peer->gid = peer;
	sides_reconnect(pair.local, pair.peer);
	send_both_ways(pair);
}

static void index_0_keeps_reaching_local_peers(void **state)
{
	struct pair connected = pair_connect(NULL), datagrams = pair_connect_as(IBV_QPT_UD);
	struct pair introduced = pair_open(NULL);
	union ibv_gid old = connected.local->gid, new, expected;

	send_both_ways(connected);
	send_both_ways(datagrams);
	/* NOLINTNEXTLINE(cert-env33-c): the script gives a command of its own. */
	expect_ok(system(expect_created(getenv("WIRE_COMMAND"))));
	expect_async_event(connected.local, IBV_EVENT_GID_CHANGE);
	expect_ok(ibv_query_gid(connected.local->context, PORT, 0, &new));
	expect_eq(inet_pton(AF_INET6, expect_created(getenv("WIRE_GID")), expected.raw), 1);
	expect_ok(memcmp(&new, &expected, sizeof(new)));

	describe("QPs and AHs from before");
	send_both_ways(connected);
	send_both_ways(datagrams);
	describe("GIDs that were read before");
	sides_connect(introduced.local, introduced.peer);
	send_both_ways(introduced);
	describe("one read before, and one after");
	reconnect_as(introduced, old, new);
	describe("both read after");
	reconnect_as(introduced, new, new);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { TEST(index_0_keeps_reaching_local_peers) };

	return RUN_TESTS(tests, argv);
}
