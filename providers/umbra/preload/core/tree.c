// SPDX-License-Identifier: MIT
/* System calls are raw here: other preloaded libraries hook libc's, and take locks in them. */
#include "preload/core/tree.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "base/util.h"
#include "proto/cm.h"
#include "proto/devnode.h"
#include "proto/umad.h"
#include "runtime/hosts.h"

const char *const tree_grafts[TREE_GRAFTS] = {
	"/" NODE_DIR,
	"/sys/class/infiniband",
	"/sys/" UMAD_CLASS,
	"/sys/class/infiniband_verbs",
	"/sys/class/misc/" CM_NAME,
	"/sys/devices/" ADAPTER_NAME,
	"/sys/devices/virtual/misc/" CM_NAME,
};

/*
 * Whether the latest way into the tree was by a name. Only then does ".." lead from a graft to the
 * parent of its name: a walk that has come down the fabric's directory must climb back the same way.
 */
static atomic_bool entered;

/* A walk along a path. Its buffer has the tree's root and then a name, so also a place. */
struct cursor {
	struct path_buf *buf;
	char *name; /* empty for the root */
	size_t room; /* for the name */
	bool resolved; /* the name has no symbolic links */
	bool met; /* it has been in the tree */
};

const char *tree_fabric(void)
{
	const char *dir = secure_getenv("UMBRA_DIR");

	return dir && *dir ? dir : NULL;
}

char *tree_root(char *root, size_t room)
{
	const char *dir = tree_fabric();

	if (!dir || strlen(dir) + HOST_ROOT_ROOM > room)
		return NULL;
	stpcpy(root, dir);
	return host_append_root(root, host_of_process());
}

static bool is_within(const char *path, const char *directory)
{
	size_t len = strlen(directory);

	return !strncmp(path, directory, len) && (!path[len] || path[len] == '/');
}

static bool is_in_tree(const char *name)
{
	for (size_t i = 0; i < TREE_GRAFTS; i++)
		if (is_within(name, tree_grafts[i]))
			return true;
	return false;
}

static bool mentions_graft(const char *path)
{
	for (size_t i = 0; path && i < TREE_GRAFTS; i++)
		if (strstr(path, tree_grafts[i]))
			return true;
	return false;
}

/* Returns the end of @path that is its name, or NULL unless it is a place in the tree. */
static const char *name_in(const char *path)
{
	const char *dir = mentions_graft(path) ? tree_fabric() : NULL;
	char root[HOST_ROOT_ROOM] = "";

	if (!dir || !path_starts_with(path, dir))
		return NULL;
	path += strlen(dir);
	host_append_root(root, host_of_process());
	return path_starts_with(path, root) && is_in_tree(path + strlen(root)) ?
		       path + strlen(root) :
		       NULL;
}

/* Returns whether @path was a place in the tree. */
static bool restore(char *path)
{
	const char *name = name_in(path);

	if (name)
		memmove(path, name, strlen(name) + 1);
	return name;
}

char *tree_restore(char *path)
{
	restore(path);
	return path;
}

static long read_place(int fd, char *place, size_t room)
{
	char link[40] = "/proc/thread-self/fd/", digits[12], *digit = digits + sizeof(digits);

	if (fd == AT_FDCWD)
		return syscall(SYS_getcwd, place, room) - 1;
	if (fd < 0)
		return -1;
	do
		*--digit = (char)('0' + fd % 10);
	while (fd /= 10);
	memcpy(link + strlen(link), digit, digits + sizeof(digits) - digit);
	return syscall(SYS_readlinkat, AT_FDCWD, link, place, room);
}

/* Moves the cursor to the file behind @fd. */
static bool jump(struct cursor *at, int fd)
{
	long len = read_place(fd, at->name, at->room);

	if (len <= 0 || (size_t)len >= at->room || *at->name != '/')
		return false;
	at->name[len == 1 ? 0 : len] = '\0';
	at->met |= restore(at->name);
	at->resolved = true;
	return true;
}

static bool begin(struct cursor *at, struct path_buf *buf)
{
	char *name = tree_root(buf->path, sizeof(buf->path) / 2);

	if (!name)
		return false;
	*at = (struct cursor){ .buf = buf,
			       .name = name,
			       .room = buf->path + sizeof(buf->path) - name,
			       .resolved = true };
	return true;
}

static const char *place_of(const struct cursor *at)
{
	return is_in_tree(at->name) ? at->buf->path : *at->name ? at->name : "/";
}

static bool descend(struct cursor *at, const char *component, size_t len)
{
	char *end = at->name + strlen(at->name);
	bool was_inside = is_in_tree(at->name);

	if (end - at->name + len + sizeof("/") > at->room)
		return false;
	*end++ = '/';
	*(char *)mempcpy(end, component, len) = '\0';
	at->resolved = false;
	if (!was_inside && is_in_tree(at->name)) {
		at->met = true;
		atomic_store_explicit(&entered, true, memory_order_relaxed);
	} else if (name_in(at->name)) {
		atomic_store_explicit(&entered, false, memory_order_relaxed);
	}
	return true;
}

static int open_directory(int dirfd, const char *path)
{
	return (int)syscall(SYS_openat, dirfd, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* The parent is that of the directory to which any links have led. */
static bool ascend(struct cursor *at, int fd)
{
	if (fd >= 0) {
		bool named = jump(at, fd);

		sys_close(fd);
		if (!named)
			return false;
	}
	if (*at->name)
		*strrchr(at->name, '/') = '\0';
	return true;
}

static bool follow(struct cursor *at, const char *path)
{
	bool wants_directory = false;

	for (size_t len; *path; path += len ? len : 1) {
		len = strcspn(path, "/");
		wants_directory = !len || (len == 1 && *path == '.');
		if (len == 2 && path_starts_with(path, "..")) {
			int fd = at->resolved ? -1 : open_directory(AT_FDCWD, place_of(at));

			/* The kernel will fail at the same point. */
			if (fd < 0 && !at->resolved)
				return descend(at, path, strlen(path));
			if (!ascend(at, fd))
				return false;
		} else if (!wants_directory && !descend(at, path, len)) {
			return false;
		}
	}
	return !wants_directory || descend(at, "", 0);
}

static __attribute__((noinline)) const char *move(int dirfd, const char *path,
						  struct path_buf *moved)
{
	int old_errno = errno;
	struct cursor at;
	bool met = begin(&at, moved) && (*path == '/' || jump(&at, dirfd)) && follow(&at, path) &&
		   at.met;

	errno = old_errno;
	if (!met)
		return path;
	moved->name = is_in_tree(at.name) ? at.name : NULL;
	return place_of(&at);
}

/* Whether a path that has this component can enter the tree, leave it, or end at a node. */
static bool is_landmark(const char *component)
{
	switch (*component) {
	case '.':
		return component[1] == '.' && atomic_load_explicit(&entered, memory_order_relaxed);
	case 'i':
		return path_starts_with(component, "infiniband");
	case 'r':
		return is_within(component, CM_NAME);
	case 'u':
		return is_within(component, ADAPTER_NAME) ||
		       path_starts_with(component, UVERBS_PREFIX) ||
		       path_starts_with(component, UMAD_PREFIX);
	default:
		return false;
	}
}

/* Every call on a path asks, and nearly all get their answer here, with no system call. */
static bool may_meet_tree(const char *path)
{
	if (*path == '/') {
		while (*path == '/' || *path == '.')
			path++;
		if (!path_starts_with(path, "sys/") && !path_starts_with(path, "dev/"))
			return false;
		path += strlen("sys/");
	}
	while (!is_landmark(path)) {
		path = strchr(path, '/');
		if (!path++)
			return false;
	}
	return true;
}

const char *tree_path(int dirfd, const char *path, struct path_buf *moved)
{
	moved->name = NULL;
	return path && unlikely(may_meet_tree(path)) ? move(dirfd, path, moved) : path;
}

static const char *name_of(int fd, struct path_buf *buf)
{
	int old_errno = errno;
	struct cursor at = { .name = buf->path, .room = sizeof(buf->path) };
	bool inside = jump(&at, fd) && at.met;

	errno = old_errno;
	return inside ? at.name : NULL;
}

const char *tree_name_of(int fd, struct path_buf *buf)
{
	return atomic_load_explicit(&entered, memory_order_relaxed) ? name_of(fd, buf) : NULL;
}

bool tree_has_name(const char *name)
{
	int old_errno = errno;
	struct path_buf buf;
	/* If the tree is out of this user's reach, opening the node tells why. */
	bool has = !syscall(SYS_faccessat, AT_FDCWD, tree_path(AT_FDCWD, name, &buf), F_OK) ||
		   errno != ENOENT;

	errno = old_errno;
	return has;
}

bool tree_has(int dirfd, const char *path)
{
	int old_errno = errno, fd = (int)syscall(SYS_openat, dirfd, path, O_PATH | O_CLOEXEC);
	struct path_buf buf;
	bool inside = fd >= 0 && name_of(fd, &buf);

	if (fd >= 0)
		sys_close(fd);
	errno = old_errno;
	return inside;
}

static __attribute__((constructor)) void note_working_directory(void)
{
	struct path_buf buf;

	if (name_of(AT_FDCWD, &buf))
		atomic_store_explicit(&entered, true, memory_order_relaxed);
}

static bool is_near(const struct cursor *at)
{
	for (size_t i = 0; *at->name && i < TREE_GRAFTS; i++)
		if (is_within(tree_grafts[i], at->name))
			return true;
	return at->met && atomic_load_explicit(&entered, memory_order_relaxed);
}

bool tree_is_near(int dirfd, const char *path)
{
	int old_errno = errno, fd;
	struct path_buf buf;
	struct cursor at = { .name = buf.path, .room = sizeof(buf.path) };
	bool near;

	path = tree_path(dirfd, path, &buf);
	if (buf.name)
		return true;
	fd = open_directory(dirfd, path);
	near = fd >= 0 && jump(&at, fd) && is_near(&at) && tree_fabric();
	if (fd >= 0)
		sys_close(fd);
	errno = old_errno;
	return near;
}
