// SPDX-License-Identifier: MIT
#include "packet/route.h"

#include <libdeflate.h>
#include <netinet/udp.h>
#include <string.h>

#include "shm/ip.h"

#define IPV4_FROM_ID (sizeof(struct iphdr) - offsetof(struct iphdr, id))

/* As CRC-32 writes polynomials: x^0 is the top bit. */
#define POLYNOMIAL 0xedb88320u
#define ONE 0x80000000u

static struct ip_fields fields_of(const struct roce_route *route, size_t size)
{
	return (struct ip_fields){
		.sgid = route->sgid,
		.dgid = route->dgid,
		.flow_label = route->flow_label,
		.payload = sizeof(struct udphdr) + size,
		.id = route->ip_id,
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
	};
}

static size_t build_udp(const struct roce_route *route, size_t size, uint16_t check, uint8_t *to)
{
	const struct udphdr udp = {
		.source = htons(route->source_port),
		.dest = htons(ROCE_UDP_PORT),
		.len = htons(sizeof(udp) + size),
		.check = check,
	};

	memcpy(to, &udp, sizeof(udp));
	return sizeof(udp);
}

size_t roce_build_ip(const struct roce_route *route, size_t size, uint8_t *to)
{
	struct ip_fields fields = fields_of(route, size);
	size_t ip = ip_build(&fields, to);

	return ip + build_udp(route, size, 0, to + ip);
}

/* What a router may change counts as ones, and so does the LRH that RoCE lacks. */
static uint32_t icrc_of(const struct roce_route *route, const uint8_t *packet, size_t size)
{
	uint8_t masked[LRH_BYTES + ROCE_MAX_IP_HEADERS + ROCE_BTH_BYTES];
	struct ip_fields fields = fields_of(route, size);
	uint8_t *at = masked + LRH_BYTES;

	memset(masked, 0xff, LRH_BYTES);
	fields.flow_label = UINT32_MAX;
	fields.traffic_class = UINT8_MAX;
	fields.hop_limit = UINT8_MAX;
	at += ip_build_with_checksum(&fields, UINT16_MAX, at);
	at += build_udp(route, size, UINT16_MAX, at);
	memcpy(at, packet, ROCE_BTH_BYTES);
	at[BTH_VARIANT_BYTE] = UINT8_MAX;
	return libdeflate_crc32(libdeflate_crc32(0, masked, at + ROCE_BTH_BYTES - masked),
				packet + ROCE_BTH_BYTES, size - ROCE_BTH_BYTES - ROCE_ICRC_BYTES);
}

void roce_seal(const struct roce_route *route, uint8_t *packet, size_t size)
{
	uint32_t icrc = htole32(icrc_of(route, packet, size));

	memcpy(packet + size - sizeof(icrc), &icrc, sizeof(icrc));
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
	}
	return product;
}

/* x^(-32 * @words), which takes a difference between CRCs back by that many words. */
static uint32_t rewinder(size_t words)
{
	static uint32_t table[(ROCE_MAX_IP_HEADERS + ROCE_MAX_PACKET) / 4];

	if (!table[0]) {
		uint32_t power = ONE;

		for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
			table[i] = power;
			for (unsigned int bit = 0; bit < 32; bit++)
				power = power & ONE ? (power ^ POLYNOMIAL) << 1 | 1 : power << 1;
		}
	}
	return table[words];
}

bool roce_is_intact(struct roce_route *route, const uint8_t *packet, size_t size)
{
	size_t from_id = IPV4_FROM_ID + sizeof(struct udphdr) + size - ROCE_ICRC_BYTES;
	uint32_t difference;

	memcpy(&difference, packet + size - sizeof(difference), sizeof(difference));
	difference = le32toh(difference) ^ icrc_of(route, packet, size);
	if (!difference || !gid_is_ipv4(route->sgid))
		return !difference;

	/* A CRC is linear: taken back to the ID, the difference must fit in its two bytes. */
	difference = multiply(difference, rewinder(from_id / 4));
	if (difference > UINT16_MAX)
		return false;
	route->ip_id ^= __builtin_bswap16(difference);
	return true;
}
