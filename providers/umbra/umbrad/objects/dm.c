// SPDX-License-Identifier: MIT
#include "umbrad/objects/dm.h"

#include "umbrad/objects/client.h"

static void dm_teardown(struct object *object)
{
	object->device->dm_bytes -= container_of(object, struct dm, object)->length;
}

int dm_create(struct request *req)
{
	uint32_t length = ((const struct cmd_value *)req->in)->value;
	struct cmd_id *reply = req->out;
	const struct client *client = req->conn->data;
	const struct adapter *adapter = request_adapter(req);
	uint32_t room = adapter->max_dm_size - (client ? client->device->dm_bytes : 0);
	struct heap_block *bytes;
	struct shm_dm *shm;
	struct dm *dm;

	if (length > room)
		return request_refuse(req, ENOMEM, "%u of the device's %u bytes are free%s", room,
				      adapter->max_dm_size, adapter_blame(adapter).text);
	dm = object_create(req, SHM_DM, sizeof(*dm));
	if (!dm)
		return errno;
	bytes = object_alloc(&dm->object, length);
	if (!bytes) {
		object_destroy(&dm->object);
		return request_refuse(req, ENOMEM, "there is no memory for %u bytes", length);
	}

	dm->length = length;
	dm->object.teardown = dm_teardown;
	dm->object.device->dm_bytes += length;
	shm = object_entry(&dm->object);
	shm->bytes = heap_ref(bytes);
	shm->length = length;
	shm->serial = dm->object.serial;
	shm->ident = object_ident(&dm->object);
	reply->id = dm->object.id;
	return 0;
}
