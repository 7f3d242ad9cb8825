// SPDX-License-Identifier: MIT
/* The shared heap, as the daemon sees it and as a client that maps its segments does. */
#include "umbrad/core/heap.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "umbrad/core/loop.h"
#include "umbrad/core/reclaim.h"
#include "umbrad/objects/device.h"
#include "umbrad/setup.h"

#include "support/check.h"

#define PLACES 64
#define ROUNDS 2000
#define CACHE_LINE_BYTES 64
#define MEBIBYTE ((size_t)MIB)

static int segment_of(const struct heap_block *block)
{
	return heap_segment_fd(heap_ref(block) >> 32);
}

static size_t resident_bytes(int fd)
{
	struct stat st;

	expect_ok(fstat(fd, &st));
	return st.st_blocks * 512;
}

static bool is_all(const struct heap_block *block, size_t size, uint8_t value)
{
	const uint8_t *bytes = heap_ptr(block);

	return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

static void blocks_are_zeroed_aligned_and_apart(void **state)
{
	struct heap_block *blocks[PLACES] = { 0 };
	size_t sizes[PLACES];

	srandom(1);
	for (int round = 0; round < ROUNDS + PLACES; round++) {
		long i = round < ROUNDS ? random() % PLACES : round - ROUNDS;
		uint8_t seen = 0;

		describe("round %d", round);
		if (blocks[i])
			expect_true(is_all(blocks[i], sizes[i], i + 1));
		heap_free(blocks[i]);
		if (round >= ROUNDS)
			continue;

		sizes[i] = 1 + random() % (1L << random() % 20);
		blocks[i] = expect_created(heap_alloc(sizes[i]));
		expect_eq((uintptr_t)heap_ptr(blocks[i]) % CACHE_LINE_BYTES, 0);
		expect_true(is_all(blocks[i], sizes[i], 0));
		memset(heap_ptr(blocks[i]), (int)i + 1, sizes[i]);
		expect_eq(pread(segment_of(blocks[i]), &seen, 1, (uint32_t)heap_ref(blocks[i])), 1);
		expect_eq(seen, i + 1);
	}
}

static void a_freed_block_serves_the_next_of_its_size(void **state)
{
	struct heap_block *block = expect_created(heap_alloc(1000));
	uint64_t ref = heap_ref(block);

	heap_free(block);
	block = expect_created(heap_alloc(1025));
	expect_true(heap_ref(block) != ref);
	heap_free(block);
	block = heap_alloc(1024);
	expect_eq(heap_ref(block), ref);
	heap_free(block);
}

static struct heap_block *retired;

static void free_retired(struct reclaim *item)
{
	heap_free(retired);
}

static void a_block_that_waits_to_be_freed_comes_before_new_room(void **state)
{
	static struct reclaim item;
	uint64_t ref;

	retired = expect_created(heap_alloc(2 * MEBIBYTE));
	ref = heap_ref(retired);
	reclaim_later(&item, free_retired);
	retired = heap_alloc(2 * MEBIBYTE);
	expect_eq(heap_ref(retired), ref);
}

static void pages_cost_memory_only_between_a_touch_and_a_wipe(void **state)
{
	struct heap_block *block = expect_created(heap_alloc(256 * MEBIBYTE));
	struct heap_block *next = expect_created(heap_alloc(4 * MEBIBYTE));
	int fd = segment_of(block);

	/* So large a block has a segment to itself. */
	expect_true(segment_of(next) != fd);
	expect_eq(resident_bytes(fd), 0);
	memset(heap_ptr(block), 1, MEBIBYTE);
	expect_ge(resident_bytes(fd), MEBIBYTE);
	heap_wipe(block);
	expect_eq(resident_bytes(fd), 0);
	expect_true(is_all(block, MEBIBYTE, 0));
	heap_free(block);
	heap_free(next);
}

static void no_process_can_resize_a_segment(void **state)
{
	uint32_t index;

	for (index = 0; heap_segment_fd(index) >= 0; index++) {
		expect_eq(ftruncate(heap_segment_fd(index), 0), -1);
		expect_eq(ftruncate(heap_segment_fd(index), INT64_C(1) << 32), -1);
	}
	expect_ge(index, 1);
	expect_eq(heap_segment_fd(UINT32_MAX), -1);
}

static void what_has_no_room_is_refused_and_works_once_there_is(void **state)
{
	struct heap_block *block;
	struct rlimit limit;
	int err;

	expect_refused(heap_alloc(1024 * MEBIBYTE + 1), ENOMEM);
	expect_ok(getrlimit(RLIMIT_NOFILE, &limit));
	expect_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	block = heap_alloc(512 * MEBIBYTE);
	err = errno;
	expect_ok(setrlimit(RLIMIT_NOFILE, &limit));
	expect_eq(block, NULL);
	expect_eq(err, ENOMEM);
	heap_free(expect_created(heap_alloc(512 * MEBIBYTE)));
}

static int make_device(void **state)
{
	const struct fabric_settings settings = settings_default();

	expect_ok(loop_init());
	expect_ok(daemon_setup(&settings, 1));
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(blocks_are_zeroed_aligned_and_apart),
		cmocka_unit_test(a_freed_block_serves_the_next_of_its_size),
		cmocka_unit_test(a_block_that_waits_to_be_freed_comes_before_new_room),
		cmocka_unit_test(pages_cost_memory_only_between_a_touch_and_a_wipe),
		cmocka_unit_test(no_process_can_resize_a_segment),
		cmocka_unit_test(what_has_no_room_is_refused_and_works_once_there_is),
	};

	return cmocka_run_group_tests(tests, make_device, NULL);
}
