// SPDX-License-Identifier: MIT
/* What libc tells a program on the second of three hosts with two devices. hosts.sh runs it. */
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

static struct addrinfo *look_up(const char *node, const char *service, int family, int flags)
{
	const struct addrinfo hints = { .ai_family = family,
					.ai_socktype = SOCK_STREAM,
					.ai_flags = flags };
	struct addrinfo *found = NULL;

	assert_int_equal(getaddrinfo(node, service, &hints, &found), 0);
	return found;
}

static const char *text_of(const void *address, int flags)
{
	static char text[NI_MAXHOST];
	socklen_t len = ((const struct sockaddr *)address)->sa_family == AF_INET ?
				sizeof(struct sockaddr_in) :
				sizeof(struct sockaddr_in6);

	assert_int_equal(getnameinfo(address, len, text, sizeof(text), NULL, 0, flags), 0);
	return text;
}

static const char *local_address(int fd)
{
	struct sockaddr_storage address = { 0 };
	socklen_t len = sizeof(address);

	assert_return_code(getsockname(fd, (struct sockaddr *)&address, &len), errno);
	return text_of(&address, NI_NUMERICHOST);
}

static void short_buffers_are_refused_as_libc_does(void **state)
{
	struct addrinfo *third = look_up("host3", NULL, AF_INET, 0);
	struct hostent entry, *found;
	char buf[256];
	int h_err;

	assert_int_equal(gethostname(buf, 5), -1);
	assert_int_equal(errno, ENAMETOOLONG);
	assert_int_equal(gethostname(buf, 6), 0);
	assert_string_equal(buf, "host2");

	assert_int_equal(getnameinfo(third->ai_addr, third->ai_addrlen, buf, 5, NULL, 0, 0),
			 EAI_OVERFLOW);
	freeaddrinfo(third);

	assert_int_equal(gethostbyname_r("host3", &entry, buf, 8, &found, &h_err), ERANGE);
	assert_null(found);
	assert_int_equal(gethostbyname_r("host3", &entry, buf + 1, 255, &found, &h_err), 0);
	assert_string_equal(found->h_name, "host3");
	assert_memory_equal(found->h_addr_list[0], "\x7f\x64\x00\x03", 4);
	assert_null(found->h_addr_list[1]);
}

static void names_resolve_both_ways(void **state)
{
	const struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST };
	struct addrinfo *found = look_up("HOST3", "7471", AF_INET, AI_CANONNAME | AI_ADDRCONFIG);
	char node[NI_MAXHOST], service[NI_MAXSERV];

	assert_string_equal(found->ai_canonname, "host3");
	assert_string_equal(text_of(found->ai_addr, NI_NUMERICHOST), "127.100.0.3");
	assert_int_equal(getnameinfo(found->ai_addr, found->ai_addrlen, node, sizeof(node), service,
				     sizeof(service), NI_NAMEREQD | NI_NUMERICSERV),
			 0);
	assert_string_equal(node, "host3");
	assert_string_equal(service, "7471");
	freeaddrinfo(found);

	found = look_up("host1", NULL, AF_INET6, AI_V4MAPPED);
	assert_string_equal(text_of(found->ai_addr, NI_NUMERICHOST), "::ffff:127.100.0.1");
	assert_string_equal(text_of(found->ai_addr, NI_NAMEREQD), "host1");
	freeaddrinfo(found);

	assert_int_equal(getaddrinfo("host3", NULL, &numeric, &found), EAI_NONAME);
}

static void its_addresses_come_first_and_the_machines_stay(void **state)
{
	struct ifaddrs *list, *second;

	assert_return_code(getifaddrs(&list), errno);
	second = list->ifa_next;
	assert_string_equal(text_of(list->ifa_addr, NI_NUMERICHOST), "127.100.0.2");
	assert_string_equal(text_of(second->ifa_addr, NI_NUMERICHOST), "127.101.0.2");
	assert_string_equal(text_of(second->ifa_netmask, NI_NUMERICHOST), "255.255.0.0");
	assert_int_equal(second->ifa_flags & (IFF_UP | IFF_LOOPBACK), IFF_UP);
	assert_int_equal(if_nametoindex(second->ifa_name), if_nametoindex("lo"));
	assert_string_equal(second->ifa_next->ifa_name, "lo");
	freeifaddrs(list);
}

/* Connects to a listener at @to, from a socket that is bound to @from unless that is NULL. */
static void expect_source(const char *from, const char *to, const char *expected)
{
	struct addrinfo *peer = look_up(to, "0", AF_UNSPEC, 0);
	int listener = socket(peer->ai_family, SOCK_STREAM, 0);
	int fd = socket(peer->ai_family, SOCK_STREAM, 0);

	if (fd < 0 && errno == EAFNOSUPPORT)
		skip();
	assert_return_code(bind(listener, peer->ai_addr, peer->ai_addrlen), errno);
	assert_return_code(listen(listener, 1), errno);
	assert_return_code(getsockname(listener, peer->ai_addr, &peer->ai_addrlen), errno);
	if (from) {
		struct addrinfo *own = look_up(from, "0", AF_UNSPEC, 0);

		assert_return_code(bind(fd, own->ai_addr, own->ai_addrlen), errno);
		freeaddrinfo(own);
	}
	assert_return_code(connect(fd, peer->ai_addr, peer->ai_addrlen), errno);
	assert_string_equal(local_address(fd), expected);
	close(fd);
	close(listener);
	freeaddrinfo(peer);
}

static void a_connection_comes_from_the_same_device(void **state)
{
	expect_source(NULL, "host3", "127.100.0.2");
	expect_source(NULL, "127.101.0.1", "127.101.0.2");
	expect_source("127.101.0.2", "host3", "127.101.0.2");
	expect_source(NULL, "127.0.0.1", "127.0.0.1");
	expect_source(NULL, "::ffff:127.101.0.3", "::ffff:127.101.0.2");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(short_buffers_are_refused_as_libc_does),
		cmocka_unit_test(names_resolve_both_ways),
		cmocka_unit_test(its_addresses_come_first_and_the_machines_stay),
		cmocka_unit_test(a_connection_comes_from_the_same_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
