// SPDX-License-Identifier: MIT
/* --wire, which `umbra run`, `env` and `up` share. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/profile.h"
#include "cli/common/ask.h"
#include "cli/common/cli.h"
#include "cli/launch/configure.h"
#include "cli/launch/enter.h"
#include "cli/launch/option.h"
#include "proto/tool.h"

static struct umbra_tool_wire wire;

/* An IPv6 address may name its interface, as in fe80::1%eth0. */
static bool parse(const char *text, struct umbra_wire_address *address)
{
	const char *zone = strchrnul(text, '%');
	char *ip = cli_must(strndup(text, zone - text));
	bool ok = inet_pton(AF_INET, text, &address->ip.s6_addr[12]) == 1 ||
		  inet_pton(AF_INET6, ip, &address->ip) == 1;

	free(ip);
	address->ifindex = *zone ? if_nametoindex(zone + 1) : 0;
	return ok && (!*zone || address->ifindex);
}

static int take(const char *text)
{
	struct umbra_wire_address address = { .ip.s6_addr = { [10] = 0xff, [11] = 0xff } };

	if (!parse(text, &address))
		return cli_misuse("--wire needs an IPv4 or IPv6 address of this host, not '%s'",
				  text);
	if (wire.count == UMBRA_MAX_WIRES)
		return cli_misuse("--wire can be given %u times at most", UMBRA_MAX_WIRES);
	wire.addresses[wire.count++] = address;
	return 0;
}

static int check(void)
{
	const struct adapter *adapter = configure_asked_adapter();

	return adapter_is_infiniband(adapter) ? cli_misuse(WIRE_NOT_ON_INFINIBAND, adapter->name) :
						0;
}

static int start(void)
{
	uint32_t gid_index;
	struct umbra_call call = { .op = UMBRA_TOOL_WIRE, CALL_IN(wire), CALL_OUT(gid_index) };

	if (!ask_running_daemon(&call))
		return EXIT_NO_FABRIC;
	/* Left to itself UCX takes the first IPv4 GID, even if only IPv6 is on the wire. */
	enter_set_default("UCX_IB_GID_INDEX", cli_format("%u", gid_index));
	return 0;
}

static int start_lasting(void)
{
	wire.lasts = true;
	return start();
}

static const char summary[] = "Speak RoCEv2 to other hosts from this address; repeatable";

const struct run_option wire_option = {
	.name = "wire",
	.argument = "ADDRESS",
	.summary = summary,
	.take = take,
	.check = check,
	.start = start,
};

const struct run_option lasting_wire_option = {
	.name = "wire",
	.argument = "ADDRESS",
	.summary = summary,
	.take = take,
	.check = check,
	.start = start_lasting,
};
