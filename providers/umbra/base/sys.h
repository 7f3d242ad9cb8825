/* SPDX-License-Identifier: MIT */
/*
 * System calls and waiting for the data path. libc's wrappers are cancellation points, and other
 * libraries hook them.
 */
#ifndef UMBRA_BASE_SYS_H
#define UMBRA_BASE_SYS_H

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A number that no other living thread of the process has. */
static inline uintptr_t sys_thread(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}

/*
 * gettid() without the system call: the kernel numbers a thread's CPU clock ~tid << 3. A cache would
 * be thread-local, and the dynamic linker aborts if it has no memory for that.
 */
static __attribute__((noinline, cold, unused)) uint32_t sys_tid(void)
{
	clockid_t clock = 0;

	pthread_getcpuclockid(pthread_self(), &clock);
	return ~(uint32_t)clock >> 3;
}

static inline void sys_close(int fd)
{
	syscall(SYS_close, fd);
}

/* Zero unless @fd is open. */
static inline uint64_t sys_inode(int fd)
{
	struct stat st;

	return syscall(SYS_fstat, fd, &st) ? 0 : st.st_ino;
}

/* Zero unless @fd is a socket. */
static inline uint64_t sys_socket_inode(int fd)
{
	struct stat st;

	return !syscall(SYS_fstat, fd, &st) && S_ISSOCK(st.st_mode) ? st.st_ino : 0;
}

/*
 * Maps @length bytes at @offset of a file that is mostly holes, so that neither mlockall(MCL_FUTURE)
 * nor a core dump fills them. Returns NULL with errno set.
 */
static inline void *sys_map_sparse(int fd, uint64_t offset, size_t length, int prot)
{
	size_t mapped = length;
	long base = syscall(SYS_mmap, NULL, mapped, PROT_NONE, MAP_SHARED, fd, offset);
	long grown;

	/* It would exceed the limit on locked memory, so it grows once it is unlocked. */
	if (base == -1 && errno == EAGAIN)
		base = syscall(SYS_mmap, NULL, mapped = 1, PROT_NONE, MAP_SHARED, fd, offset);
	if (base == -1)
		return NULL;
	syscall(SYS_munlock, base, mapped);
	syscall(SYS_madvise, base, mapped, MADV_DONTDUMP);
	grown = mapped == length ? base : syscall(SYS_mremap, base, mapped, length, MREMAP_MAYMOVE);
	if (grown != -1 && !syscall(SYS_mprotect, grown, length, prot))
		return (void *)grown;
	syscall(SYS_munmap, grown == -1 ? base : grown, grown == -1 ? mapped : length);
	return NULL;
}

static inline void sys_yield(void)
{
	syscall(SYS_sched_yield);
}

static inline void sys_sleep(long ns)
{
	struct timespec time = { .tv_nsec = ns };

	syscall(SYS_nanosleep, &time, NULL);
}

/* The rest of a wait on a device that another thread has closed. Returns EINTR, as a read() would. */
static inline int sys_await_signal(void)
{
	sem_t never;

	sem_init(&never, 0, 0);
	sem_wait(&never);
	return EINTR;
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* One round of waiting for another thread, which may need this CPU. @rounds starts at zero. */
static inline void sys_backoff(unsigned int *rounds)
{
	if (*rounds < 128)
		cpu_relax();
	else if (*rounds < 256)
		sys_yield();
	else
		sys_sleep(100000);
	if (*rounds < 256)
		++*rounds;
}

#endif
