/* SPDX-License-Identifier: MIT */
/*
 * The direct path. When an MR lies in a shared mapping of a file, or has been moved to one, its owner
 * hands the file to the daemon. Peers map it and copy with no system call. The owner maps it again
 * too, so that the key leads to the same pages whatever becomes of their addresses. For a file of
 * the program's it does so only once they are unmapped: closing it drops the program's record locks.
 */
#ifndef UMBRA_MEM_FILE_H
#define UMBRA_MEM_FILE_H

#include "shm/view.h"

struct shm_file {
	_Atomic uint64_t ident;
	_Atomic uint64_t serial;
	_Atomic uint64_t offset; /* of the part that is to be mapped */
	_Atomic uint64_t length;
};

/* A place in such a file is its id << 40 | an offset in that part. Zero is none. */
#define FILE_MAX_BYTES (UINT64_C(1) << SHM_ID_SHIFT)

struct view_file {
	struct shm_file *entry;
	uint64_t serial;
	uint32_t id;
	bool writable;
	char *base; /* NULL if it cannot be mapped */
	uint64_t length;
	struct view_file *_Atomic next; /* among the view's live files, or its retired ones */
};

static inline struct view_file *_Atomic *file_place(struct fabric_view *view, uint32_t id)
{
	return &view->files[shm_slot_of(id, view->seed) % VIEW_FILES];
}

/* Whether @file is the mapping of what has @id now. */
static inline bool file_is(const struct view_file *file, uint32_t id)
{
	return file->id == id && file->entry->serial == file->serial;
}

struct view_file *file_map(struct fabric_view *view, uint32_t id);

/* The @len bytes at @place, or NULL. The caller is in a step, for which they stay mapped. */
static inline char *file_at(struct fabric_view *view, uint64_t place, uint64_t len, bool write)
{
	uint32_t id = shm_id_of(place);
	struct view_file *file = *file_place(view, id);
	uint64_t offset = place % FILE_MAX_BYTES;

	if (unlikely(!file || !file_is(file, id)))
		file = file_map(view, id);
	if (unlikely(!file || !file->base || offset + len > file->length ||
		     (write && !file->writable)))
		return NULL;
	return file->base + offset;
}

/*
 * For a handler of SIGBUS in a process with one thread. If @addr is in a file that has lost that
 * page, puts a blank one there, and has the next request map the file anew.
 */
bool file_patch(struct fabric_view *view, void *addr);

/* Unmaps the files that are gone, or all. The caller is not in a step. */
void file_sweep(struct fabric_view *view, bool all);

#endif
