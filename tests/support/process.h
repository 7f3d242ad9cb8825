/* SPDX-License-Identifier: MIT */
/* The daemon of the test's fabric, and other processes, as seen from outside. */
#ifndef UMBRA_TESTS_PROCESS_H
#define UMBRA_TESTS_PROCESS_H

#include <sys/types.h>

/* Fails the test if no daemon runs. */
pid_t fabric_daemon(void);

/* A number in /proc/PID/status, such as "RssAnon:". */
long process_figure(pid_t pid, const char *name);
long fabric_daemon_figure(const char *name);

/* Returns once it is gone. */
void kill_fabric_daemon(void);

/* The first returns once it has stopped. What it is sent meanwhile, it reads in one go. */
void stop_fabric_daemon(void);
void continue_fabric_daemon(void);

/* Returns once each thread of @pid, but for the caller, has been seen to sleep or has ended. */
void await_threads_asleep(pid_t pid);

/* Those of the caller include the one that the counting takes. */
int count_descriptors(pid_t pid);

/* A call to a daemon on another processor spends most of its time waking that processor. */
void share_a_processor_with_the_daemon(void);

/* As `umbra run --host` would, from the first host, before any device is opened. */
void enter_host(unsigned int number);

#endif
