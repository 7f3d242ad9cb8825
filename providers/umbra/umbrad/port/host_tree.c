// SPDX-License-Identifier: MIT
#include "umbrad/port/host_tree.h"

#include <stdlib.h>
#include <string.h>

#include "umbrad/core/directory.h"
#include "umbrad/core/job.h"
#include "umbrad/port/counter_files.h"
#include "umbrad/port/sysfs.h"

/* Callers that come together for one host share the work, through its count of steps. */
struct caller {
	struct job job;
	struct deferred_reply reply;
	struct host *host;
	int err;
};

static bool write_step(struct job *job)
{
	struct caller *caller = container_of(job, struct caller, job);
	struct host *host = caller->host;
	struct device *device;

	if (!host->tree_steps_left)
		return false;
	device = &host->devices[(host->tree_steps_left - 1) / 2];
	caller->err = host->tree_steps_left % 2 ? counter_files_create(device->ports) :
						  sysfs_create_device(device);
	if (!caller->err && !--host->tree_steps_left)
		directory_watch_below(sysfs_root(host).text);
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
		host->tree_steps_left = 2 * host->num_devices;
	host->has_tree = true;
	*caller = (struct caller){ .job = { .step = write_step, .done = reply }, .host = host };
	request_defer(req, &caller->reply);
	job_start(&caller->job);
	return 0;
}
