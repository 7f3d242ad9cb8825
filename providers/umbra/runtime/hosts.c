// SPDX-License-Identifier: MIT
/* A signal handler can come here through the preload library, so there is no stdio. */
#include "runtime/hosts.h"

#include <stdlib.h>
#include <string.h>

/* 127.100.0.0, the network of each host's first device. */
#define FIRST_NETWORK 0x7f640000u
#define HOST_BITS 16

unsigned int host_of_process(void)
{
	const char *text = secure_getenv(HOST_VARIABLE);
	unsigned int number = 0;

	if (!text || !*text)
		return 0;
	for (; *text >= '0' && *text <= '9' && number <= UMBRA_MAX_HOSTS; text++)
		number = number * 10 + (*text - '0');
	return !*text && number - 1 < UMBRA_MAX_HOSTS ? number - 1 : UMBRA_MAX_HOSTS;
}

char *host_append_root(char *path, unsigned int host)
{
	unsigned int number = host + 1;
	char *end = path + strlen(path);

	if (!host)
		return end;
	end = stpcpy(end, HOST_ROOTS);
	for (unsigned int unit = 100; unit; unit /= 10)
		if (number >= unit)
			*end++ = (char)('0' + number / unit % 10);
	*end = '\0';
	return end;
}

struct in_addr host_address(const struct fabric_settings *settings, unsigned int host,
			    unsigned int device)
{
	if (settings->num_hosts == 1 && !device)
		return (struct in_addr){ htonl(INADDR_LOOPBACK) };
	return (struct in_addr){ htonl(FIRST_NETWORK + (device << HOST_BITS) + host + 1) };
}

bool host_find_address(const struct fabric_settings *settings, struct in_addr address,
		       unsigned int *host, unsigned int *device)
{
	uint32_t ip = ntohl(address.s_addr);
	uint32_t offset = ip == INADDR_LOOPBACK ? 0 : ip - FIRST_NETWORK - 1;

	*host = offset & ((1u << HOST_BITS) - 1);
	*device = offset >> HOST_BITS;
	return *host < settings->num_hosts && *device < settings->num_devices &&
	       host_address(settings, *host, *device).s_addr == address.s_addr;
}
