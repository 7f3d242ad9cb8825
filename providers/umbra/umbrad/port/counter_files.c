// SPDX-License-Identifier: MIT
#include "umbrad/port/counter_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include "umbrad/core/directory.h"
#include "umbrad/core/life.h"
#include "umbrad/core/loop.h"

#define MAX_TEXT 24

/* One sum serves the files that are opened within this time, as in Linux's hw_counters. */
#define LIFESPAN_NS (NSEC_PER_SEC / 100)

/* A daemon that may have no more descriptors than this spends none on leases. */
#define FIRST_SPARE_FD 512

#define STAGING UMBRA_FABRIC_SYSFS "/" DIRECTORY_STAGING

struct counter_path {
	char text[sizeof(struct sysfs_text) + 64];
};

static void (*reader_waits)(void);
static struct loop_watch breaks = { .fd = -1 }; /* the signals that say so */

static struct counter_path path_of(const struct port *port, unsigned int counter, bool directory)
{
	const struct counter_file *file = counter_file(counter);
	struct counter_path path;

	snprintf(path.text, sizeof(path.text), UMBRA_FABRIC_SYSFS "/%s/%s/%s", port->sysfs.dir.text,
		 file->directory, directory ? "" : file->name);
	return path;
}

static int open_counter(const struct port *port, unsigned int counter)
{
	if (mkdirat(daemon_fabric.fd, path_of(port, counter, true).text, 0755) && errno != EEXIST)
		return -1;
	return directory_open(path_of(port, counter, false).text, O_RDWR);
}

static int format(char text[MAX_TEXT], uint64_t value)
{
	return snprintf(text, MAX_TEXT, "%" PRIu64 "\n", value);
}

static bool write_value(int fd, uint64_t value)
{
	char text[MAX_TEXT];

	return pwrite(fd, text, format(text, value), 0) > 0;
}

/* Takes @fd over. Returns a spare descriptor of its file, or -1. */
static int make_spare(int fd)
{
	int spare = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_FD);

	if (fd >= 0)
		close(fd);
	return spare;
}

/* No lease is granted while a reader has the file open, so that reader is left with the old one. */
static void replace(struct port *port, unsigned int counter)
{
	const struct counter_path path = path_of(port, counter, false);
	int file = port->sysfs.leases[counter];
	int fd = directory_has(path.text, file) ? directory_open(STAGING, O_RDWR | O_EXCL) : -1;

	if (fd < 0)
		return;
	if (!write_value(fd, port->sysfs.shown[counter]) || fcntl(fd, F_SETLEASE, F_WRLCK) ||
	    renameat(daemon_fabric.fd, STAGING, daemon_fabric.fd, path.text)) {
		unlinkat(daemon_fabric.fd, STAGING, 0);
		close(fd);
		return;
	}
	dup3(fd, file, O_CLOEXEC);
	close(fd);
}

static void take_lease(struct port *port, unsigned int counter)
{
	if (fcntl(port->sysfs.leases[counter], F_SETLEASE, F_WRLCK) && errno == EAGAIN)
		replace(port, counter);
}

/* They serve readers without the preload library, and those can tell no other host from the first. */
static bool has_leases(const struct port *port)
{
	return !port->device->host->index && breaks.fd >= 0;
}

static void take_leases(struct loop_timer *timer)
{
	struct port *port;

	TAILQ_FOREACH(port, &all_ports, link)
		for (unsigned int i = 0; has_leases(port) && i < COUNTER_FIRST_UNUSED; i++)
			take_lease(port, i);
}

static struct loop_timer lifespan = { .expired = take_leases };

/* Takes @fd over. */
static void keep(struct port *port, unsigned int counter, int fd)
{
	if (counter >= COUNTER_FIRST_UNUSED || !has_leases(port)) {
		close(fd);
		return;
	}
	port->sysfs.leases[counter] = make_spare(fd);
	take_lease(port, counter);
}

static int adopt(struct port *port, unsigned int counter)
{
	char old[MAX_TEXT] = "", new[MAX_TEXT];
	int err = 0, fd = open_counter(port, counter);
	int len;

	if (fd < 0)
		return errno;
	if (pread(fd, old, sizeof(old) - 1, 0) > 0)
		port->sysfs.shown[counter] = port->sysfs.bases[counter] = strtoull(old, NULL, 10);
	len = format(new, port->sysfs.bases[counter]);
	if (strcmp(old, new) != 0 && (pwrite(fd, new, len, 0) < 0 || (*old && ftruncate(fd, len))))
		err = errno;
	keep(port, counter, fd);
	return err;
}

static int restore(struct port *port, unsigned int counter)
{
	int old = counter < COUNTER_FIRST_UNUSED ? port->sysfs.leases[counter] : -1;
	int err = 0, fd;

	/* To open it again would be to wait for our own lease. */
	if (directory_has(path_of(port, counter, false).text, old))
		return 0;
	if (directory_gives_way())
		return ECANCELED;
	fd = open_counter(port, counter);
	if (fd < 0)
		return errno;
	if (!lseek(fd, 0, SEEK_END) && !write_value(fd, port->sysfs.shown[counter]))
		err = errno;
	if (old >= 0)
		close(old);
	keep(port, counter, fd);
	return err;
}

static int for_files_of(struct port *port, int (*act)(struct port *port, unsigned int counter))
{
	int err = 0;

	for (unsigned int i = 0; !err && port->device->host->has_tree && i < PORT_COUNTERS; i++)
		err = act(port, i);
	return err;
}

static int for_all_files(int (*act)(struct port *port, unsigned int counter))
{
	struct port *port;
	int err = 0;

	TAILQ_FOREACH(port, &all_ports, link)
		err = err ? err : for_files_of(port, act);
	return err;
}

int counter_files_restore_port(struct port *port)
{
	return for_files_of(port, restore);
}

static void lease_broken(struct loop_watch *watch, uint32_t events)
{
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) > 0)
		reader_waits();
}

int counter_files_init(void (*wanted)(void))
{
	sigset_t signals;
	int err;

	reader_waits = wanted;
	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	breaks.ready = lease_broken;
	breaks.fd = make_spare(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
	err = breaks.fd < 0 ? 0 : loop_add(&breaks, EPOLLIN);
	return err ? err : for_all_files(adopt);
}

int counter_files_restore(void)
{
	const struct host *host = host_find(0);
	int err = 0;

	for (unsigned int i = 0; !err && i < host->num_devices; i++)
		err = counter_files_restore_port(host->devices[i].ports);
	return err;
}

/* A value only grows, so its text covers the last one's. */
static void show(struct port *port, unsigned int counter, uint64_t value)
{
	int held = port->sysfs.leases[counter], fd = held;

	if (held < 0)
		fd = openat(daemon_fabric.fd, path_of(port, counter, false).text,
			    O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (write_value(fd, value))
		port->sysfs.shown[counter] = value;
	if (fd != held)
		close(fd);
}

uint64_t counter_file_value(const struct port *port, enum port_counter counter, uint64_t sum)
{
	return port->sysfs.bases[counter] + (counter <= COUNTER_RCV_DATA ? sum / 4 : sum);
}

void counter_files_write(struct port *port, const uint64_t values[PORT_COUNTERS])
{
	if (!reader_waits || !port->device->host->has_tree)
		return;
	for (unsigned int i = 0; i < COUNTER_FIRST_UNUSED; i++) {
		uint64_t value = counter_file_value(port, i, values[i]);

		if (value > port->sysfs.shown[i])
			show(port, i, value);
	}
	for (unsigned int i = 0; has_leases(port) && i < COUNTER_FIRST_UNUSED; i++)
		fcntl(port->sysfs.leases[i], F_SETLEASE, F_UNLCK);
	loop_timer_set(&lifespan, umbra_now() + LIFESPAN_NS);
}
