// SPDX-License-Identifier: MIT
/* System calls are raw here: other preloaded libraries hook libc's, and take locks in them. */
#include "preload/host/self.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "base/util.h"
#include "preload/core/tree.h"

#define KERNEL_FILES "/proc/sys/kernel/"
#define BOOT_ID KERNEL_FILES "random/boot_id"
#define UUID_LEN 36

static struct self the_self;
static _Atomic enum {
	UNKNOWN,
	ALONE,
	ONE_OF_SEVERAL
} state;

static bool load(struct self *self)
{
	const char *dir = secure_getenv(HOST_VARIABLE) ? tree_fabric() : NULL;
	const char *own_ports;
	int fd;

	if (!dir)
		return false;
	fd = (int)syscall(SYS_openat, AT_FDCWD, dir, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return false;
	settings_load(fd, &self->settings);
	sys_close(fd);
	self->host = host_of_process();
	if (self->settings.num_hosts == 1 || self->host >= self->settings.num_hosts)
		return false;
	host_name(self->name, self->host);
	own_ports = secure_getenv(OWN_PORTS_VARIABLE);
	self->own_ports = own_ports && !strcmp(own_ports, "on");
	return true;
}

/* Before there are threads. Other libraries' constructors can ask earlier still, as UCX's does. */
static __attribute__((constructor)) void learn(void)
{
	int old_errno = errno;

	if (state == UNKNOWN)
		state = load(&the_self) ? ONE_OF_SEVERAL : ALONE;
	errno = old_errno;
}

const struct self *self_get(void)
{
	if (unlikely(state == UNKNOWN))
		learn();
	return state == ONE_OF_SEVERAL ? &the_self : NULL;
}

int self_gethostname(const struct self *self, char *name, size_t room)
{
	size_t size = strlen(self->name) + 1;

	memcpy(name, self->name, size < room ? size : room);
	if (size <= room)
		return 0;
	errno = ENAMETOOLONG;
	return -1;
}

/* As glibc makes it on a machine with no /etc/hostid. */
long self_gethostid(const struct self *self)
{
	uint32_t address = host_address(&self->settings, self->host, 0).s_addr;

	return (int32_t)(address << 16 | address >> 16);
}

/* UCX and NCCL use shared memory between processes that read the same. */
static bool make_boot_id(const struct self *self, char text[UUID_LEN + 1])
{
	static const char digits[] = "0123456789abcdef";
	int fd = (int)syscall(SYS_openat, AT_FDCWD, BOOT_ID, O_RDONLY | O_CLOEXEC);
	char *digit = text + UUID_LEN;
	long len;

	if (fd < 0)
		return false;
	len = syscall(SYS_read, fd, text, UUID_LEN);
	sys_close(fd);
	if (len != UUID_LEN)
		return false;
	*digit-- = '\0';
	for (unsigned int bits = self->host; bits; bits >>= 4, digit--)
		*digit = digits[((strchrnul(digits, *digit) - digits) ^ bits) & 0xf];
	return true;
}

/* @text has room for one more character. */
static int open_line(char *text, int flags)
{
	int fd = (int)syscall(SYS_memfd_create, "umbra-host", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
	size_t len = strlen(text);

	text[len++] = '\n';
	if (fd < 0 || syscall(SYS_pwrite64, fd, text, len, 0) == (long)len)
		return fd;
	sys_close(fd);
	return -1;
}

bool self_opens(const char *path, int flags, int *fd)
{
	const struct self *self = self_get();
	char text[UUID_LEN + 1];

	if (!self || !path_starts_with(path, KERNEL_FILES) || (flags & O_ACCMODE) != O_RDONLY)
		return false;
	if (!strcmp(path, KERNEL_FILES "hostname"))
		stpcpy(text, self->name);
	else if (strcmp(path, BOOT_ID) != 0 || !make_boot_id(self, text))
		return false;
	*fd = open_line(text, flags);
	return true;
}
