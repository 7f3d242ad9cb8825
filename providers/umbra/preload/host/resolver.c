// SPDX-License-Identifier: MIT
#include "preload/host/resolver.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "preload/core/real.h"
#include "preload/host/network.h"

/* What a struct hostent points to. */
struct entry_data {
	char *addresses[2];
	char *aliases[1];
	struct in_addr address;
	char name[HOST_NAME_ROOM];
};

bool resolver_find_name(const struct self *self, const char *name, int family,
			struct resolver_entry *found)
{
	if (!self || !name || family != AF_INET ||
	    !host_find_name(&self->settings, name, &found->host))
		return false;
	found->address = host_address(&self->settings, found->host, 0);
	return true;
}

bool resolver_find_address(const struct self *self, const void *address, socklen_t len, int family,
			   struct resolver_entry *found)
{
	unsigned int device;

	if (!self || !address || family != AF_INET || len != sizeof(found->address))
		return false;
	memcpy(&found->address, address, len);
	return host_find_address(&self->settings, found->address, &found->host, &device);
}

int resolver_getaddrinfo(const struct self *self, const char *node, const char *service,
			 const struct addrinfo *hints, struct addrinfo **result)
{
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){ 0 };
	char text[INET_ADDRSTRLEN], name[HOST_NAME_ROOM];
	struct resolver_entry found;
	int err;

	if ((numeric.ai_flags & AI_NUMERICHOST) || !resolver_find_name(self, node, AF_INET, &found))
		return REAL(getaddrinfo)(node, service, hints, result);

	/* The host has IPv4 even if the machine has only loopback. */
	numeric.ai_flags = (numeric.ai_flags & ~AI_ADDRCONFIG) | AI_NUMERICHOST;
	inet_ntop(AF_INET, &found.address, text, sizeof(text));
	err = REAL(getaddrinfo)(text, service, &numeric, result);
	if (err || !(*result)->ai_canonname)
		return err;
	/* That is now a copy of the address's text, which is longer than any name. */
	stpcpy((*result)->ai_canonname, host_name(name, found.host));
	return 0;
}

int resolver_getnameinfo(const struct self *self, const struct sockaddr *address, socklen_t len,
			 char *node, socklen_t node_room, char *service, socklen_t service_room,
			 int flags)
{
	char name[HOST_NAME_ROOM];
	unsigned int host, device;

	if (!node || !node_room || (flags & NI_NUMERICHOST) ||
	    !network_find_device(self, address, len, &host, &device))
		return REAL(getnameinfo)(address, len, node, node_room, service, service_room,
					 flags);
	if (strlen(host_name(name, host)) >= node_room)
		return EAI_OVERFLOW;
	stpcpy(node, name);
	return REAL(getnameinfo)(address, len, NULL, 0, service, service_room,
				 flags & ~NI_NAMEREQD);
}

static struct hostent *fill(const struct resolver_entry *found, struct hostent *entry,
			    struct entry_data *data)
{
	*data = (struct entry_data){ .addresses = { (char *)&data->address },
				     .address = found->address };
	*entry = (struct hostent){ .h_name = host_name(data->name, found->host),
				   .h_aliases = data->aliases,
				   .h_addrtype = AF_INET,
				   .h_length = sizeof(data->address),
				   .h_addr_list = data->addresses };
	return entry;
}

int resolver_answer_r(const struct resolver_entry *found, struct hostent *entry, char *buf,
		      size_t room, struct hostent **result, int *h_err)
{
	size_t padding = -(uintptr_t)buf % alignof(struct entry_data);

	if (room < padding + sizeof(struct entry_data)) {
		*result = NULL;
		*h_err = NETDB_INTERNAL;
		errno = ERANGE;
		return ERANGE;
	}
	*result = fill(found, entry, (void *)(buf + padding));
	*h_err = NETDB_SUCCESS;
	return 0;
}

struct hostent *resolver_answer(const struct resolver_entry *found)
{
	static struct entry_data data;
	static struct hostent entry;

	return fill(found, &entry, &data);
}
