// SPDX-License-Identifier: MIT
#include "umbrad/port/host_tree.h"

#include <stdlib.h>
#include <string.h>

#include "umbrad/core/directory.h"
#include "umbrad/core/job.h"
#include "umbrad/core/loop.h"
#include "umbrad/port/counter_files.h"
#include "umbrad/port/sysfs.h"

/* Callers that come together for one host share the work, through its count of steps. */
struct caller {
	struct job job;
	struct deferred_reply reply;
	struct host *host;
	int err;
};

static void begin_writing(struct host *host)
{
	host->tree_steps_left = 2 * host->num_devices;
}

/* Takes one of the steps that the host @arg has left. */
static int write_part(void *arg)
{
	struct host *host = arg;
	struct device *device = &host->devices[(host->tree_steps_left - 1) / 2];
	int err = host->tree_steps_left % 2 ? counter_files_restore_port(device->ports) :
					      sysfs_write_device(device);

	if (!err && !--host->tree_steps_left)
		directory_watch_below(sysfs_root(host).text);
	return err;
}

static bool write_step(struct job *job)
{
	struct caller *caller = container_of(job, struct caller, job);

	if (!caller->host->tree_steps_left)
		return false;
	caller->err = write_part(caller->host);
	return !caller->err;
}

static void reply(struct job *job)
{
	struct caller *caller = container_of(job, struct caller, job);
	int err = caller->err;

	if (err)
		deferred_reply_refuse(
			&caller->reply, err, "cannot write the sysfs tree of host %u: %s%s",
			caller->host->index + 1, strerror(err), umbra_fabric_advice(err));
	else
		deferred_reply_send(&caller->reply, NULL, 0, -1);
	free(caller);
}

int host_tree_request(struct request *req)
{
	const uint32_t *index = req->in;
	struct host *host = host_find(*index);
	struct caller *caller;

	if (!host)
		return request_refuse(req, ENODEV, "the fabric has no host %u", *index + 1);
	caller = malloc(sizeof(*caller));
	if (!caller)
		return request_refuse(req, ENOMEM, "the daemon has no memory to write a tree");
	if (!host->has_tree)
		begin_writing(host);
	host->has_tree = true;
	*caller = (struct caller){ .job = { .step = write_step, .done = reply }, .host = host };
	request_defer(req, &caller->reply);
	job_start(&caller->job);
	return 0;
}

static unsigned int next_to_restore;

/* What a failure leaves undone waits for the next restoring, or for a caller. */
static bool restore_step(struct job *job)
{
	struct host *host = host_find(next_to_restore);

	if (host && host->tree_steps_left)
		return !directory_restore_unasked(write_part, host);
	next_to_restore++;
	return host;
}

static void start_restoring(struct loop_timer *timer)
{
	static struct job job = { .step = restore_step };

	next_to_restore = 1;
	job_start(&job);
}

int host_trees_restore(void)
{
	static struct loop_timer later = { .expired = start_restoring };

	for (unsigned int i = 1; host_find(i); i++)
		if (host_find(i)->has_tree)
			begin_writing(host_find(i));
	loop_timer_set(&later, 0);
	return 0;
}
