/* SPDX-License-Identifier: MIT */
/*
 * The fabric's tree in place of the RDMA directories of /sys and /dev, which programs hard-code.
 * Each of those is a graft: a directory of the fabric's that seems to be mounted there. A file's
 * name is its path as programs know it, and its place is the path that the kernel knows.
 * All functions keep errno, and a signal handler may call them.
 */
#ifndef UMBRA_PRELOAD_CORE_TREE_H
#define UMBRA_PRELOAD_CORE_TREE_H

#include <stdbool.h>
#include <stddef.h>

#define TREE_GRAFTS 7

/* The names of the grafts. */
extern const char *const tree_grafts[TREE_GRAFTS];

/* Small enough for a signal handler's stack. No path in the tree needs more. */
struct path_buf {
	const char *name; /* absolute; NULL unless the path leads into the tree */
	char path[512];
};

/* @path may be NULL. */
static inline bool path_starts_with(const char *path, const char *prefix)
{
	if (!path)
		return false;
	for (; *prefix; prefix++)
		if (*path++ != *prefix)
			return false;
	return true;
}

/*
 * The fabric's directory, or NULL outside a fabric. It reads the environment, which another thread's
 * setenv() may be freeing, so a call that has nothing to do with the tree must not ask.
 */
const char *tree_fabric(void);

/* Writes the place of the root, for this process's host. Returns its end, or NULL as above. */
char *tree_root(char *root, size_t room);

/*
 * Returns what the kernel must be given for @path, which may be NULL, from @dirfd. That is @path
 * itself unless it meets the tree, and else an absolute path in @moved. Always sets @moved's name.
 */
const char *tree_path(int dirfd, const char *path, struct path_buf *moved);

/* Turns a resolved place in the tree into its name. Returns @path, which may be NULL. */
char *tree_restore(char *path);

/* The name of the file behind @fd, or for AT_FDCWD of the working directory, if in the tree. */
const char *tree_name_of(int fd, struct path_buf *buf);

/* Whether the tree has a file of this name. */
bool tree_has_name(const char *name);

/* Whether the file that the kernel finds at @path is one of the tree's. */
bool tree_has(int dirfd, const char *path);

/* Whether @path is in the tree, or is a directory other than the root with a graft below it. */
bool tree_is_near(int dirfd, const char *path);

#endif
