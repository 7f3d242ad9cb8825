// SPDX-License-Identifier: MIT
#include <arpa/inet.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "packet/frame.h"

#include <cmocka.h>

static const uint8_t write_bytes[] = "\x0b\xf0\xff\xff\x00\x12\x34\x56\x80\xab\xcd\xef"
				     "\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\0\0\0\x05"
				     "\x01\x02\x03\x04hello\0\0\0ICRC";
#define WRITE_SIZE (sizeof(write_bytes) - 1)

static struct roce_packet sample(uint8_t opcode, uint32_t length)
{
	static const uint8_t payload[UMBRA_MTU + 4] = "hello";

	return (struct roce_packet){
		.opcode = opcode,
		.solicited = true,
		.ack_request = true,
		.dest_qpn = 0x123456,
		.psn = 0xabcdef,
		.qkey = 0x80010000,
		.src_qpn = 0x654321,
		.srqn = 0x777777,
		.flush = 0x13,
		.va = 0x1122334455667788,
		.rkey = 0x99aabbcc,
		.dma_length = 5,
		.swap_add = 0x0102030405060708,
		.compare = 0x1112131415161718,
		.syndrome = ROCE_NAK | ROCE_NAK_ACCESS,
		.msn = 0x246802,
		.original = 0x2122232425262728,
		.imm = htonl(0x01020304),
		.payload = payload,
		.length = length,
	};
}

static struct roce_route route_between(const char *from, const char *to)
{
	struct roce_route route = { .source_port = 49152, .ip_id = 0x1234, .hop_limit = 64 };

	assert_int_equal(inet_pton(AF_INET6, from, route.sgid.raw), 1);
	assert_int_equal(inet_pton(AF_INET6, to, route.dgid.raw), 1);
	return route;
}

/* From a copy of the exact size, so that a sanitizer sees any read past the end. */
static int parse(const uint8_t *bytes, size_t size)
{
	uint8_t *copy = malloc(size ? size : 1);
	struct roce_packet packet;
	const char *why;
	int err;

	memcpy(copy, bytes, size);
	err = roce_parse(copy, size, &packet, &why);
	free(copy);
	return err;
}

static void a_write_has_the_standard_layout(void **state)
{
	struct roce_packet packet = sample(ROCE_RC | ROCE_WRITE_ONLY_IMM, 5);
	uint8_t bytes[ROCE_MAX_PACKET];

	memset(bytes, 0xee, sizeof(bytes));
	assert_int_equal(roce_build(&packet, bytes), WRITE_SIZE);
	assert_memory_equal(bytes, write_bytes, WRITE_SIZE - ROCE_ICRC_BYTES);
}

static void every_opcode_comes_back_as_it_was_built(void **state)
{
	unsigned int known = 0;

	for (unsigned int opcode = 0; opcode < 256; opcode++) {
		unsigned int traits = roce_traits(opcode);
		struct roce_packet packet = sample(opcode, traits & ROCE_PAYLOAD ? 4093 : 0);
		uint8_t bytes[ROCE_MAX_PACKET], again[ROCE_MAX_PACKET];
		size_t size = roce_build(&packet, bytes);
		const char *why;

		assert_int_equal(size, roce_packet_size(&packet));
		assert_in_range(roce_headers_size(opcode), ROCE_BTH_BYTES, ROCE_MAX_HEADERS);
		assert_int_equal(roce_parse(bytes, size, &packet, &why), traits ? 0 : EBADMSG);
		assert_int_equal(roce_build(&packet, again), size);
		assert_memory_equal(again, bytes, size - ROCE_ICRC_BYTES);
		if (traits & ROCE_REQUEST)
			assert_int_equal(roce_operation_of(roce_wr_opcode(opcode),
							   traits & ROCE_FIRST, traits & ROCE_LAST),
					 opcode % ROCE_OPERATIONS);
		known += !!traits;
	}
	assert_int_equal(known, 25 + 12 + 2 + 25 + 1);
}

static void lengths_that_do_not_suit_the_opcode_are_refused(void **state)
{
	for (unsigned int opcode = 0; opcode < 256; opcode++) {
		size_t least = roce_headers_size(opcode) + ROCE_ICRC_BYTES;
		bool has_payload = roce_traits(opcode) & ROCE_PAYLOAD;
		struct roce_packet packet = sample(opcode, 0);
		uint8_t bytes[ROCE_MAX_PACKET + 4] = { 0 };

		if (!roce_traits(opcode))
			continue;
		roce_build(&packet, bytes);
		for (size_t size = 0; size < least + 4; size++)
			assert_int_equal(parse(bytes, size), size == least ? 0 : EBADMSG);
		assert_int_equal(parse(bytes, least + UMBRA_MTU), has_payload ? 0 : EBADMSG);
		assert_int_equal(parse(bytes, least + UMBRA_MTU + 4), EBADMSG);
		bytes[1] |= 0x10; /* padding without a payload */
		assert_int_equal(parse(bytes, least), EBADMSG);
	}
}

static void other_versions_and_partitions_are_refused(void **state)
{
	uint8_t bytes[WRITE_SIZE];

	memcpy(bytes, write_bytes, sizeof(bytes));
	bytes[2] = 0x7f; /* a limited member of the default partition */
	assert_int_equal(parse(bytes, sizeof(bytes)), 0);
	bytes[3] = 0xfe;
	assert_int_equal(parse(bytes, sizeof(bytes)), EACCES);
	bytes[3] = 0xff;
	bytes[1] |= 1;
	assert_int_equal(parse(bytes, sizeof(bytes)), EBADMSG);
}

static void check_icrc(struct roce_route route, uint32_t expected)
{
	uint8_t bytes[WRITE_SIZE];
	uint32_t icrc;

	memcpy(bytes, write_bytes, sizeof(bytes));
	roce_seal(&route, bytes, sizeof(bytes));
	memcpy(&icrc, bytes + sizeof(bytes) - sizeof(icrc), sizeof(icrc));
	assert_int_equal(le32toh(icrc), expected);

	route.hop_limit--;
	route.traffic_class = 3;
	route.flow_label = 7;
	for (size_t bit = 0; bit < 8 * sizeof(bytes); bit++) {
		bytes[bit / 8] ^= 1 << bit % 8;
		/* The fifth byte holds the congestion marks, which switches set. */
		assert_int_equal(roce_is_intact(&route, bytes, sizeof(bytes)), bit / 8 == 4);
		bytes[bit / 8] ^= 1 << bit % 8;
	}
	route.sgid.raw[15]++;
	assert_false(roce_is_intact(&route, bytes, sizeof(bytes)));
}

/* The values are zlib's CRC-32 over the masked headers, written out by another program. */
static void the_icrc_covers_all_that_is_invariant(void **state)
{
	check_icrc(route_between("::ffff:10.0.0.1", "::ffff:10.0.0.2"), 0x5cab05eb);
	check_icrc(route_between("fd00::1", "fd00::2"), 0x79aaa4e1);
}

static void the_ipv4_id_is_recovered_from_the_icrc(void **state)
{
	struct roce_route route = route_between("::ffff:10.0.0.1", "::ffff:10.0.0.2");

	for (uint32_t length = 0; length <= UMBRA_MTU; length++) {
		struct roce_packet packet = sample(ROCE_XRC | ROCE_WRITE_ONLY_IMM, length);
		uint16_t id = length * 40503;
		uint8_t bytes[ROCE_MAX_PACKET];
		size_t size = roce_build(&packet, bytes);

		route.ip_id = id;
		roce_seal(&route, bytes, size);
		route.ip_id = 1;
		assert_true(roce_is_intact(&route, bytes, size));
		assert_int_equal(route.ip_id, id);
	}
}

/* The values are those of a packet from a ConnectX-4 Lx, which Scapy's tests record. */
static void a_cnp_is_as_an_adapter_sends_it(void **state)
{
	static const uint8_t expected[] = { 0x81, 0,	0xff,	     0xff, 0x40, 0,
					    0x01, 0x18, [28] = 0x82, 0xfd, 0,	 0x2a };
	struct roce_route route = route_between("::ffff:10.0.17.1", "::ffff:10.0.18.1");
	struct roce_packet packet;
	uint8_t bytes[sizeof(expected)];
	const char *why;

	route.source_port = 0;
	assert_int_equal(roce_parse(expected, sizeof(expected), &packet, &why), 0);
	assert_string_equal(roce_operation_name(packet.opcode), "CNP");
	assert_int_equal(packet.dest_qpn, 0x118);
	assert_true(roce_is_intact(&route, expected, sizeof(expected)));
	assert_int_equal(route.ip_id, 0x718c);

	memset(bytes, 0xee, sizeof(bytes));
	assert_int_equal(roce_build(&packet, bytes), sizeof(bytes));
	roce_seal(&route, bytes, sizeof(bytes));
	assert_memory_equal(bytes, expected, sizeof(bytes));
}

/* The local packet of the InfiniBand specification's section 7.8.4. */
static void an_infiniband_frame_is_as_the_specification_shows_it(void **state)
{
	static const uint8_t expected[] =
		"\x70\x12\x37\x5c\x00\x0e\x17\xd2"
		"\x0a\x20\x24\x87\x00\x87\xb1\xb3\x00\x0d\xec\x2a"
		"\x01\x71\x0a\x1c\x01\x5d\x40\x02\x38\xf2\x7a\x05\x00\x00\x00\x0e"
		"\xbb\x88\x4d\x85\xfd\x5c\xfb\xa4\x72\x8b\xc0\x69\x0e\xd4\x00\x00"
		"\x96\x25\xb7\x5a\x45\xfa";
	const struct frame frame = {
		.framing = FRAMING_IB_LOCAL, .vl = 7, .sl = 1, .dlid = 0x375c, .slid = 0x17d2
	};
	uint8_t bytes[sizeof(expected) - 1] = { 0 };
	size_t size = sizeof(bytes) - frame_headers_size(&frame) - frame_trailer_size(&frame);

	frame_build_headers(&frame, size, bytes);
	memcpy(bytes + LRH_BYTES, expected + LRH_BYTES, size - ROCE_ICRC_BYTES);
	frame_seal(&frame, bytes, size);
	assert_memory_equal(bytes, expected, sizeof(bytes));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_infiniband_frame_is_as_the_specification_shows_it),
		cmocka_unit_test(a_write_has_the_standard_layout),
		cmocka_unit_test(every_opcode_comes_back_as_it_was_built),
		cmocka_unit_test(lengths_that_do_not_suit_the_opcode_are_refused),
		cmocka_unit_test(other_versions_and_partitions_are_refused),
		cmocka_unit_test(the_icrc_covers_all_that_is_invariant),
		cmocka_unit_test(the_ipv4_id_is_recovered_from_the_icrc),
		cmocka_unit_test(a_cnp_is_as_an_adapter_sends_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
