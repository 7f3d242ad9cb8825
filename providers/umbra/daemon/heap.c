// SPDX-License-Identifier: MIT
#include "daemon/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Blocks are powers of two: the rounding wastes addresses, not memory. */
#define MIN_BLOCK_ORDER 6
#define MIN_SEGMENT_ORDER 22
#define MAX_SEGMENT_ORDER 30

struct heap_block {
	struct heap_block *next_free;
	uint64_t ref;
	unsigned int order;
	char *ptr;
};

static struct {
	int fds[SHM_MAX_SEGMENTS];
	uint32_t num_segments;
	uint64_t used, size; /* of the last segment */
	size_t page_size;
	struct heap_block *free[MAX_SEGMENT_ORDER + 1];
} heap;

static int add_segment(uint64_t size)
{
	int err, fd;

	if (heap.num_segments == SHM_MAX_SEGMENTS)
		return ENOMEM;
	fd = memfd_create("umbra", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return errno;
	/* Sealed, so that no process can make another's mapping fault. */
	if (ftruncate(fd, (off_t)size) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
		err = errno;
		close(fd);
		return err;
	}
	heap.fds[heap.num_segments++] = fd;
	heap.size = size;
	heap.used = 0;
	return 0;
}

int heap_init(void)
{
	int err = add_segment(sizeof(struct shm_fabric));

	heap.page_size = sysconf(_SC_PAGESIZE);
	heap.used = heap.size;
	return err;
}

int heap_segment_fd(uint32_t index)
{
	return index < heap.num_segments ? heap.fds[index] : -1;
}

static int carve(struct heap_block *block)
{
	uint64_t size = UINT64_C(1) << block->order;
	uint64_t offset = align_up(heap.used, min_u64(size, heap.page_size));

	if (offset + size > heap.size) {
		unsigned int order =
			min_u64(MIN_SEGMENT_ORDER + heap.num_segments - 1, MAX_SEGMENT_ORDER);
		int err = add_segment(max_u64(UINT64_C(1) << order, size));

		if (err)
			return err;
		offset = 0;
	}
	block->ref = shm_ref(heap.num_segments - 1, offset);
	block->ptr = node_at(device_node, block->ref, size);
	if (!block->ptr)
		return errno;
	heap.used = offset + size;
	return 0;
}

struct heap_block *heap_alloc(size_t size)
{
	unsigned int order = max_u64(order_of(size), MIN_BLOCK_ORDER);
	struct heap_block *block;

	if (order > MAX_SEGMENT_ORDER) {
		errno = ENOMEM;
		return NULL;
	}
	block = heap.free[order];
	if (block) {
		heap.free[order] = block->next_free;
		return block;
	}

	block = calloc(1, sizeof(*block));
	if (!block)
		return NULL;
	block->order = order;
	if (carve(block)) {
		free(block);
		errno = ENOMEM;
		return NULL;
	}
	return block;
}

void heap_free(struct heap_block *block)
{
	size_t size;

	if (!block)
		return;
	size = (size_t)1 << block->order;
	if (size < heap.page_size ||
	    fallocate(heap.fds[block->ref >> 32], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		      (uint32_t)block->ref, (off_t)size))
		memset(block->ptr, 0, size);
	block->next_free = heap.free[block->order];
	heap.free[block->order] = block;
}

uint64_t heap_ref(const struct heap_block *block)
{
	return block ? block->ref : 0;
}

void *heap_ptr(const struct heap_block *block)
{
	return block->ptr;
}
