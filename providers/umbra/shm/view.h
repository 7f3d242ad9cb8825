/* SPDX-License-Identifier: MIT */
/*
 * One client's view of the fabric: its mappings of the shared memory, its hazard slots, and its way
 * to the daemon. The provider has one for each context, and the daemon one of its own.
 */
#ifndef UMBRA_SHM_VIEW_H
#define UMBRA_SHM_VIEW_H

#include <pthread.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/sys.h"
#include "base/util.h"
#include "proto/commands.h"
#include "shm/shm.h"

#define VIEW_MAX_LANES 64
#define VIEW_FILES (2 * (UMBRA_MAX_FILES + UMBRA_MAX_EXTENTS))

struct fabric_view;
struct view_file;
struct request_msg;
struct step;

/* What the daemon does for a view. Those that return an int return a positive errno. */
struct view_ops {
	/* The caller closes the descriptor. */
	int (*get_segment)(struct fabric_view *view, uint32_t index, int *fd);
	int (*get_memory)(struct fabric_view *view, uint32_t client, int *fd);
	int (*get_file)(struct fabric_view *view, uint32_t id, int *fd);
	int (*ping)(struct fabric_view *view); /* returns once the daemon has finished its turn */
	int (*is_stopped)(struct fabric_view *view, uint32_t hazard, bool *stopped);
	bool (*may_access)(struct fabric_view *view, uint32_t client, uint64_t addr, uint32_t len,
			   bool write);
	void (*notify)(struct fabric_view *view, enum umbra_notice kind, uint32_t id, uint64_t arg);
};

struct view_segment {
	char *base;
	_Atomic uint64_t size; /* zero until mapped; publishes base */
};

/* A cached descriptor of a client's memory: see peer.h. */
struct view_mem_fd {
	_Atomic uint64_t state; /* client << 32 | users; zero while there is no descriptor */
	uint64_t serial; /* the client's */
	int fd;
	uint32_t inode; /* the application may close the descriptor, and reuse its number */
};

struct fabric_view {
	const struct view_ops *ops;
	/* The daemon's, during a capture: sees each step of a request, with its enum outcome. */
	void (*tap)(const struct step *step, const struct request_msg *msg, int outcome);
	struct shm_fabric *fabric;
	struct shm_device *device; /* that the context has open */
	uint64_t seed;
	uint32_t id;
	uint32_t pid;
	uint64_t pid_namespace;
	_Atomic uint32_t shortages; /* segments that it lacked the descriptor or the room to map */
	atomic_bool vm_denied; /* process_vm_writev() has been refused */
	_Atomic ptrdiff_t rseq_cs_offset; /* from the thread pointer, or zero: see mem/direct.h */
	ptrdiff_t tid_offset; /* likewise, of where libc keeps the thread's id */
	bool delivers_late; /* for its new CQs: see struct shm_cq */
	_Atomic uint32_t num_hazards;
	struct view_hazard {
		_Atomic uintptr_t thread; /* that keeps it, or zero if threads take turns */
		struct hazard_slot *shm;
		char *bounce;
	} hazards[VIEW_MAX_LANES];

	pthread_mutex_t lock; /* for filling the caches; lookups take no lock */
	uint32_t num_mem_fds;
	uint32_t next_victim;
	struct view_file *_Atomic live_files; /* those in files[], which is sparse */
	_Atomic uint64_t retirements; /* of files; moves before one is unmapped */
	struct view_file *_Atomic retired_files; /* a step may still be using them */
	struct view_file *_Atomic files[VIEW_FILES];
	struct view_segment segments[SHM_MAX_SEGMENTS];
	struct view_mem_fd mem_fds[SHM_CLIENT_SLOTS];
	char *_Atomic chunks[SHM_TABLES][SHM_MAX_CHUNKS];
};

/* @view must be zeroed. Maps segment 0 from @fd, which stays the caller's. */
int view_init(struct fabric_view *view, const struct view_ops *ops, int fd);
void view_cleanup(struct fabric_view *view);

/* Leaves segment 0 mapped for the caller, which unmaps it once the view has been cleaned up. */
static inline void view_give_away_fabric(struct fabric_view *view)
{
	view->segments[0].size = 0;
}

/* The calling thread's id. */
static inline uint32_t view_tid(const struct fabric_view *view)
{
	return likely(view->tid_offset) ? *(const uint32_t *)(sys_thread() + view->tid_offset) :
					  sys_tid();
}

/* Fills in the view's pid and PID namespace. */
void view_identify(struct fabric_view *view);

void *view_at_slow(struct fabric_view *view, uint64_t ref, uint64_t len);
char *view_chunk_slow(struct fabric_view *view, enum shm_table table, uint32_t chunk);

/* The @len bytes at @ref. NULL with errno EINVAL if no segment holds them, or with why not. */
static inline void *view_at(struct fabric_view *view, uint64_t ref, uint64_t len)
{
	struct view_segment *segment = &view->segments[(ref >> 32) % SHM_MAX_SEGMENTS];
	uint64_t size = load_acquire(&segment->size);
	uint32_t offset = (uint32_t)ref;

	if (unlikely(offset >= size || len > size - offset ||
		     (ref >> 32) - 1 >= SHM_MAX_SEGMENTS - 1 || offset % 8))
		return view_at_slow(view, ref, len);
	return segment->base + offset;
}

/* The entry in a table's @slot, whoever has it. */
static inline void *view_slot(struct fabric_view *view, enum shm_table table, uint32_t slot)
{
	char *chunk = load_acquire(&view->chunks[table][slot / SHM_CHUNK_ENTRIES]);

	if (unlikely(!chunk)) {
		chunk = view_chunk_slow(view, table, slot / SHM_CHUNK_ENTRIES);
		if (!chunk)
			return NULL;
	}
	return chunk + (size_t)(slot % SHM_CHUNK_ENTRIES) * shm_entry_size(table);
}

/*
 * The live object @id with its first word, or NULL. Unless the caller owns the object it must be in
 * a step (hazard.h): the entry and its rings are then not reused under it.
 */
static inline void *view_find(struct fabric_view *view, enum shm_table table, uint32_t id,
			      uint64_t *word)
{
	_Atomic uint64_t *entry = view_slot(view, table, shm_slot_of(id, view->seed));

	if (unlikely(!entry || !id))
		return NULL;
	*word = *entry;
	return shm_id_of(*word) == id ? (void *)entry : NULL;
}

static inline void *view_object(struct fabric_view *view, enum shm_table table, uint32_t id)
{
	uint64_t word;

	return view_find(view, table, id, &word);
}

#endif
