// SPDX-License-Identifier: MIT
#include "umbrad/roce/socket.h"

#include <netinet/udp.h>
#include <stdalign.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "shm/ip.h"
#include "umbrad/inject/capture.h"
#include "umbrad/inject/faults.h"
#include "umbrad/port/counters.h"

/* The system's limits for one UDP_SEGMENT call. */
#define BURST_BYTES (UINT16_MAX - ROCE_MAX_IP_HEADERS)
#define BURST_PACKETS 64

/* Datagrams, each perhaps a burst, are read a few at once, and for so long that nobody starves. */
#define READ_DATAGRAMS 4
#define TURN_NS 500000

#define WANTED_BUFFER (4 << 20)
#define IPV4_IN_GID 12
#define DISCARD_PORT 9

/* From <linux/in6.h>, which clashes with libc's headers. */
#ifndef IPV6_FLOWINFO
#define IPV6_FLOWINFO 11
#endif
#ifndef IPV6_AUTOFLOWLABEL
#define IPV6_AUTOFLOWLABEL 70
#endif

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct control {
	alignas(struct cmsghdr) char bytes[4 * CMSG_SPACE(sizeof(int))];
};

/* Packets for one destination, all of one size but for the last. */
static struct {
	struct wire_socket *sock;
	struct roce_route route;
	uint32_t count;
	uint32_t segment;
	uint32_t used;
	uint8_t bytes[BURST_BYTES];
} burst;

static bool is_ipv4(const struct wire_socket *sock)
{
	return gid_is_ipv4(sock->address.gid);
}

/* A link-local address is taken to be on the socket's own link. */
static socklen_t to_address(const struct wire_socket *sock, union ibv_gid gid, union address *to)
{
	if (is_ipv4(sock)) {
		to->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
					       .sin_port = htons(ROCE_UDP_PORT) };
		memcpy(&to->v4.sin_addr, &gid.raw[IPV4_IN_GID], sizeof(to->v4.sin_addr));
		return sizeof(to->v4);
	}
	to->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					.sin6_port = htons(ROCE_UDP_PORT),
					.sin6_scope_id = sock->address.ifindex };
	memcpy(&to->v6.sin6_addr, gid.raw, sizeof(gid.raw));
	return sizeof(to->v6);
}

static void add_control(struct msghdr *msg, int level, int type, const void *value, size_t len)
{
	struct cmsghdr *cmsg = (struct cmsghdr *)((char *)msg->msg_control + msg->msg_controllen);

	*cmsg = (struct cmsghdr){ .cmsg_len = CMSG_LEN(len),
				  .cmsg_level = level,
				  .cmsg_type = type };
	memcpy(CMSG_DATA(cmsg), value, len);
	msg->msg_controllen += CMSG_SPACE(len);
}

static int transmit(uint8_t *bytes, uint32_t len)
{
	struct wire_socket *sock = burst.sock;
	int level = is_ipv4(sock) ? IPPROTO_IP : IPPROTO_IPV6;
	int traffic_class = burst.route.traffic_class, hop_limit = burst.route.hop_limit;
	uint32_t flow_label = htonl(burst.route.flow_label & FLOW_LABEL_MASK);
	uint16_t segment = burst.segment;
	struct iovec iov = { bytes, len };
	struct control control = { 0 };
	union address to;
	struct msghdr msg = {
		.msg_name = &to,
		.msg_namelen = to_address(sock, burst.route.dgid, &to),
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = control.bytes,
	};

	if (len > segment)
		add_control(&msg, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
	if (traffic_class)
		add_control(&msg, level, is_ipv4(sock) ? IP_TOS : IPV6_TCLASS, &traffic_class,
			    sizeof(traffic_class));
	if (hop_limit)
		add_control(&msg, level, is_ipv4(sock) ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
			    sizeof(hop_limit));
	if (flow_label && !is_ipv4(sock)) {
		add_control(&msg, level, IPV6_FLOWINFO, &flow_label, sizeof(flow_label));
		if (sendmsg(sock->watch.fd, &msg, 0) >= 0)
			return 0;
		/* Before Linux 5.3, or once any program has leased a label, each needs a lease. */
		msg.msg_controllen -= CMSG_SPACE(sizeof(flow_label));
	}
	return sendmsg(sock->watch.fd, &msg, 0) < 0 ? errno : 0;
}

/* Without privilege, only a packet does that. libibverbs too sends one to this port. */
void wire_solicit(struct wire_socket *sock, union ibv_gid gid)
{
	union address to;
	socklen_t len = to_address(sock, gid, &to);

	*(is_ipv4(sock) ? &to.v4.sin_port : &to.v6.sin6_port) = htons(DISCARD_PORT);
	sendto(sock->watch.fd, "", 0, 0, &to.any, len);
}

static void account(uint32_t packets, int err)
{
	struct wire_socket *sock = burst.sock;

	sock->counters[err ? WIRE_UNSENT : WIRE_SENT] += packets;
	if (err) {
		counters_add(sock->address.port, COUNTER_XMIT_DISCARDS, packets);
		sock->refused_gid = burst.route.dgid;
		sock->refused_err = err;
	} else if (sock->refused_err && gid_equal(sock->refused_gid, burst.route.dgid)) {
		sock->refused_err = 0;
	}
}

static void transmit_singly(void)
{
	burst.route.ip_id = 0;
	for (uint32_t at = 0; at < burst.used; at += burst.segment) {
		uint32_t size = min_u64(burst.segment, burst.used - at);

		roce_seal(&burst.route, burst.bytes + at, size);
		account(1, transmit(burst.bytes + at, size));
	}
}

static void flush_late(struct loop_timer *timer)
{
	wire_flush();
}

static struct loop_timer flush_timer = { .expired = flush_late };

void wire_flush(void)
{
	int err;

	loop_timer_cancel(&flush_timer);
	if (!burst.count)
		return;
	err = transmit(burst.bytes, burst.used);
	/* That is how a route without checksum offload refuses to segment. */
	if (err == EIO && burst.count > 1) {
		burst.sock->segments = false;
		transmit_singly();
	} else {
		account(burst.count, err);
	}
	burst.count = 0;
	burst.used = 0;
}

static bool joins_burst(const struct wire_socket *sock, const struct roce_route *route, size_t size)
{
	return burst.count && burst.count < BURST_PACKETS && sock == burst.sock && sock->segments &&
	       size <= burst.segment && burst.used == burst.count * burst.segment &&
	       burst.used + size <= BURST_BYTES && gid_equal(route->dgid, burst.route.dgid) &&
	       route->traffic_class == burst.route.traffic_class &&
	       route->flow_label == burst.route.flow_label &&
	       route->hop_limit == burst.route.hop_limit;
}

void wire_send(struct wire_socket *sock, const struct roce_route *route, uint32_t qpn,
	       const struct roce_packet *packet)
{
	size_t size = roce_packet_size(packet);
	uint8_t *bytes;

	if (!joins_burst(sock, route, size)) {
		wire_flush();
		burst.sock = sock;
		burst.route = *route;
		burst.route.source_port = ROCE_UDP_PORT;
		burst.segment = size;
		loop_timer_set(&flush_timer, 0);
	}
	bytes = burst.bytes + burst.used;
	counters_add(sock->address.port, COUNTER_XMIT_PACKETS, 1);
	counters_add(sock->address.port, COUNTER_XMIT_DATA, packet->length);
	roce_build(packet, bytes);
	/* The ID that the system gives to this segment, for a socket that is not connected. */
	burst.route.ip_id = burst.count;
	roce_seal(&burst.route, bytes, size);
	capture_packet(&burst.route, bytes, size);
	if (faults_lose_packet(sock->address.port, qpn, &route->dgid))
		return;
	burst.count++;
	burst.used += size;
}

/* Returns the size of the packets in the datagram, or zero if it is one packet. */
static size_t read_control(struct msghdr *msg, struct roce_route *route)
{
	size_t segment = 0;

	for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(msg); cmsg; cmsg = CMSG_NXTHDR(msg, cmsg)) {
		int value = *CMSG_DATA(cmsg);

		if (cmsg->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(cmsg), sizeof(value));
		if (cmsg->cmsg_level == IPPROTO_UDP)
			segment = value;
		else if (cmsg->cmsg_type == IP_TTL || cmsg->cmsg_type == IPV6_HOPLIMIT)
			route->hop_limit = value;
		else if (cmsg->cmsg_type == IPV6_FLOWINFO)
			route->flow_label = ntohl(value) & FLOW_LABEL_MASK;
		else
			route->traffic_class = value;
	}
	return segment;
}

static void take_datagram(struct wire_socket *sock, struct msghdr *msg, size_t len)
{
	struct roce_route route = { .sgid = sock->address.gid, .dgid = sock->address.gid };
	const union address *from = msg->msg_name;
	const uint8_t *bytes = msg->msg_iov->iov_base;
	size_t segment = read_control(msg, &route);

	if (is_ipv4(sock)) {
		memcpy(&route.sgid.raw[IPV4_IN_GID], &from->v4.sin_addr, sizeof(from->v4.sin_addr));
		route.source_port = ntohs(from->v4.sin_port);
	} else {
		memcpy(route.sgid.raw, &from->v6.sin6_addr, sizeof(route.sgid.raw));
		route.source_port = ntohs(from->v6.sin6_port);
	}
	do {
		size_t size = segment && segment < len ? segment : len;

		wire_receive(sock, &route, bytes, size);
		route.ip_id++;
		bytes += size;
		len -= size;
	} while (len);
}

static int read_datagrams(struct wire_socket *sock)
{
	static uint8_t buffers[READ_DATAGRAMS][UINT16_MAX + 1];
	struct control controls[READ_DATAGRAMS];
	struct mmsghdr msgs[READ_DATAGRAMS];
	union address from[READ_DATAGRAMS];
	struct iovec iovs[READ_DATAGRAMS];
	int count;

	for (int i = 0; i < READ_DATAGRAMS; i++) {
		iovs[i] = (struct iovec){ buffers[i], sizeof(buffers[i]) };
		msgs[i].msg_hdr = (struct msghdr){
			.msg_name = &from[i],
			.msg_namelen = sizeof(from[i]),
			.msg_iov = &iovs[i],
			.msg_iovlen = 1,
			.msg_control = controls[i].bytes,
			.msg_controllen = sizeof(controls[i].bytes),
		};
	}
	count = recvmmsg(sock->watch.fd, msgs, READ_DATAGRAMS, 0, NULL);
	for (int i = 0; i < count; i++)
		take_datagram(sock, &msgs[i].msg_hdr, msgs[i].msg_len);
	return count;
}

static void readable(struct loop_watch *watch, uint32_t events)
{
	struct wire_socket *sock = container_of(watch, struct wire_socket, watch);
	uint64_t end = umbra_now() + TURN_NS;
	int count;

	do {
		count = read_datagrams(sock);
		wire_end_burst();
	} while (count == READ_DATAGRAMS && umbra_now() < end);
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? errno : 0;
}

/* Only not fragmenting is essential: it makes the IPv4 ID, and so the ICRC, predictable. */
static int set_options(struct wire_socket *sock, int fd)
{
	socklen_t len = sizeof(sock->buffer);

	set_option(fd, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &sock->buffer, &len);
	set_option(fd, IPPROTO_UDP, UDP_GRO, true);
	sock->segments = !set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
	if (is_ipv4(sock)) {
		set_option(fd, IPPROTO_IP, IP_RECVTOS, true);
		set_option(fd, IPPROTO_IP, IP_RECVTTL, true);
		return set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	}
	/* RoCE leaves the UDP checksum zero. */
	set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, true);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, true);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, true);
	set_option(fd, IPPROTO_IPV6, IPV6_FLOWINFO, true);
	set_option(fd, IPPROTO_IPV6, IPV6_AUTOFLOWLABEL, false);
	return set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
}

int wire_socket_open(struct wire_socket *sock)
{
	union address address;
	socklen_t len = to_address(sock, sock->address.gid, &address);
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int err;

	if (fd < 0)
		return errno;
	sock->watch = (struct loop_watch){ .fd = fd, .ready = readable };
	err = set_options(sock, fd);
	if (!err)
		err = bind(fd, &address.any, len) ? errno : loop_add(&sock->watch, EPOLLIN);
	if (err)
		close(fd);
	return err;
}
