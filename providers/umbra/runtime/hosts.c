// SPDX-License-Identifier: MIT
/* A signal handler can come here through the preload library, so there is no stdio. */
#include "runtime/hosts.h"

#include <stdlib.h>
#include <string.h>

/* 127.100.0.0, the network of each host's first device. */
#define FIRST_NETWORK 0x7f640000u
#define HOST_BITS 16

/* Returns UMBRA_MAX_HOSTS unless @text is the number of a host. */
static unsigned int parse_number(const char *text)
{
	unsigned int number = 0;

	for (; *text >= '0' && *text <= '9' && number <= UMBRA_MAX_HOSTS; text++)
		number = number * 10 + (*text - '0');
	return !*text && number - 1 < UMBRA_MAX_HOSTS ? number - 1 : UMBRA_MAX_HOSTS;
}

/* Returns the end of what it has written. */
static char *write_number(char *end, unsigned int host)
{
	unsigned int number = host + 1;

	for (unsigned int unit = 100; unit; unit /= 10)
		if (number >= unit)
			*end++ = (char)('0' + number / unit % 10);
	*end = '\0';
	return end;
}

unsigned int host_of_process(void)
{
	const char *text = secure_getenv(HOST_VARIABLE);

	return text && *text ? parse_number(text) : 0;
}

char *host_name(char name[HOST_NAME_ROOM], unsigned int host)
{
	write_number(stpcpy(name, HOST_NAME_PREFIX), host);
	return name;
}

bool host_find_name(const struct fabric_settings *settings, const char *name, unsigned int *host)
{
	const size_t len = strlen(HOST_NAME_PREFIX);

	if (strncasecmp(name, HOST_NAME_PREFIX, len) != 0 || name[len] == '0')
		return false;
	*host = parse_number(name + len);
	return *host < settings->num_hosts;
}

char *host_append_root(char *path, unsigned int host)
{
	char *end = path + strlen(path);

	return host ? write_number(stpcpy(end, HOST_ROOTS "/"), host) : end;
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
