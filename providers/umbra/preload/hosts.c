// SPDX-License-Identifier: MIT
/* The exported calls on names and addresses. Unless the fabric has several hosts they only pass on. */
#include "preload/export.h"

#include <string.h>

#include "preload/core/real.h"
#include "preload/host/network.h"
#include "preload/host/resolver.h"

EXPORT int uname(struct utsname *names)
{
	const struct self *self = self_get();
	int ret = REAL(uname)(names);

	if (!ret && self)
		strncpy(names->nodename, self->name, sizeof(names->nodename));
	return ret;
}

EXPORT int gethostname(char *name, size_t room)
{
	const struct self *self = self_get();

	return self ? self_gethostname(self, name, room) : REAL(gethostname)(name, room);
}

/* libc ends the program that has lied about its buffer. */
EXPORT int __gethostname_chk(char *name, size_t room, size_t real_room)
{
	const struct self *self = self_get();

	return self && room <= real_room ? self_gethostname(self, name, room) :
					   REAL(__gethostname_chk)(name, room, real_room);
}

EXPORT long gethostid(void)
{
	const struct self *self = self_get();

	return self ? self_gethostid(self) : REAL(gethostid)();
}

EXPORT int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
		       struct addrinfo **result)
{
	const struct self *self = self_get();

	return self ? resolver_getaddrinfo(self, node, service, hints, result) :
		      REAL(getaddrinfo)(node, service, hints, result);
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t len, char *node,
		       socklen_t node_room, char *service, socklen_t service_room, int flags)
{
	const struct self *self = self_get();

	if (self)
		return resolver_getnameinfo(self, address, len, node, node_room, service,
					    service_room, flags);
	return REAL(getnameinfo)(address, len, node, node_room, service, service_room, flags);
}

#define UNPACK(...) __VA_ARGS__

/* Defines gethostbyname() or a relative, and its reentrant form. @find fills `found`. */
#define DEFINE_LOOKUP(call, parameters, find, ...)                                            \
	EXPORT struct hostent *call parameters                                                \
	{                                                                                     \
		struct resolver_entry found;                                                  \
                                                                                              \
		return (find) ? resolver_answer(&found) : REAL(call)(__VA_ARGS__);            \
	}                                                                                     \
                                                                                              \
	EXPORT int call##_r(UNPACK parameters, struct hostent *entry, char *buf, size_t room, \
			    struct hostent **result, int *h_err)                              \
	{                                                                                     \
		struct resolver_entry found;                                                  \
                                                                                              \
		if (find)                                                                     \
			return resolver_answer_r(&found, entry, buf, room, result, h_err);    \
		return REAL(call##_r)(__VA_ARGS__, entry, buf, room, result, h_err);          \
	}

/* clang-format off */
DEFINE_LOOKUP(gethostbyname, (const char *name),
	      resolver_find_name(self_get(), name, AF_INET, &found), name)
DEFINE_LOOKUP(gethostbyname2, (const char *name, int family),
	      resolver_find_name(self_get(), name, family, &found), name, family)
DEFINE_LOOKUP(gethostbyaddr, (const void *address, socklen_t len, int family),
	      resolver_find_address(self_get(), address, len, family, &found), address, len, family)
/* clang-format on */

EXPORT int getifaddrs(struct ifaddrs **list)
{
	const struct self *self = self_get();

	return self ? network_getifaddrs(self, list) : REAL(getifaddrs)(list);
}

EXPORT void freeifaddrs(struct ifaddrs *list)
{
	REAL(freeifaddrs)(self_get() ? network_free_added(list) : list);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
{
	const struct self *self = self_get();

	return self ? network_bind(self, fd, address.__sockaddr__, len) :
		      REAL(bind)(fd, address, len);
}
