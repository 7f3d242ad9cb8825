// SPDX-License-Identifier: MIT
#include "mem/file.h"

#include <fcntl.h>
#include <stdlib.h>

#include "mem/hazard.h"

/* Returns false if it lacks room for now. */
static bool map(struct view_file *file, const struct shm_file *entry, int fd)
{
	uint64_t offset = entry->offset;
	struct stat st;

	if (syscall(SYS_fstat, fd, &st) || offset > (uint64_t)st.st_size)
		return true;
	file->length = min_u64(min_u64(st.st_size - offset, entry->length), FILE_MAX_BYTES);
	file->writable = (syscall(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDWR;
	file->base = sys_map_sparse(fd, offset, file->length,
				    PROT_READ | (file->writable ? PROT_WRITE : 0));
	if (!file->base)
		return errno != ENOMEM;
	syscall(SYS_madvise, file->base, file->length, MADV_DONTFORK);
	return true;
}

static bool is_gone(const struct view_file *file)
{
	return !file_is(file, shm_id_of(file->entry->ident));
}

/* Retires the files that are gone, and @displaced, or else @all. Needs view->lock. */
static void retire(struct fabric_view *view, const struct view_file *displaced, bool all)
{
	struct view_file *_Atomic *link = &view->live_files;
	struct view_file *file;

	while ((file = *link)) {
		if (!all && file != displaced && !is_gone(file)) {
			link = &file->next;
			continue;
		}
		*file_place(view, file->id) = NULL;
		*link = file->next;
		view->retirements++;
		file->next = view->retired_files;
		view->retired_files = file;
	}
}

struct view_file *file_map(struct fabric_view *view, uint32_t id)
{
	struct view_file *_Atomic *place = file_place(view, id);
	struct shm_file *entry = view_object(view, SHM_FILE, id);
	struct view_file *file;
	int fd;

	if (!entry)
		return NULL;
	pthread_mutex_lock(&view->lock);
	file = *place;
	retire(view, file && file->id != id ? file : NULL, false);
	file = *place;
	if (!file && !view->ops->get_file(view, id, &fd)) {
		file = calloc(1, sizeof(*file));
		if (file && map(file, entry, fd)) {
			file->entry = entry;
			file->serial = entry->serial;
			file->id = id;
			file->next = view->live_files;
			view->live_files = file;
			*place = file;
		} else {
			free(file);
			file = NULL;
		}
		sys_close(fd);
	}
	pthread_mutex_unlock(&view->lock);
	return file;
}

static bool map_blank(void *addr, size_t length)
{
	return syscall(SYS_mmap, addr, length, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != -1;
}

/* A huge page cannot be replaced in part. */
static bool patch(struct view_file *file, const void *addr)
{
	uint64_t offset, page = getpagesize();

	if (!file || !file->base)
		return false;
	offset = (uintptr_t)addr - (uintptr_t)file->base;
	if (offset >= file->length)
		return false;
	file->serial = ~file->entry->serial;
	return map_blank(file->base + offset - offset % page, page) ||
	       map_blank(file->base, file->length);
}

bool file_patch(struct fabric_view *view, void *addr)
{
	for (uint32_t i = 0; i < VIEW_FILES; i++)
		if (patch(view->files[i], addr))
			return true;
	for (struct view_file *file = view->retired_files; file; file = file->next)
		if (patch(file, addr))
			return true;
	return false;
}

void file_sweep(struct fabric_view *view, bool all)
{
	struct view_file *file, *next;

	if (!view->live_files && !view->retired_files)
		return;
	pthread_mutex_lock(&view->lock);
	retire(view, NULL, all);
	file = atomic_exchange(&view->retired_files, NULL);
	pthread_mutex_unlock(&view->lock);

	if (file)
		hazard_await_own(view);
	for (; file; file = next) {
		next = file->next;
		if (file->base)
			syscall(SYS_munmap, file->base, file->length);
		free(file);
	}
}
