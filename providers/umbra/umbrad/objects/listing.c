// SPDX-License-Identifier: MIT
/* A file carries any number of rows, and a slow reader delays nobody. */
#include "umbrad/objects/listing.h"

#include <inttypes.h>
#include <stdlib.h>

#include "umbrad/objects/client.h"

#define CANNOT_LIST "the daemon cannot list: %s"
#define DISCARD_STEP 65536

static bool write_rows(struct listing *listing)
{
	size_t count = json_object_array_length(listing->rows);

	for (size_t i = 0; i < count; i++) {
		const char *text = json_object_to_json_string_ext(
			json_object_array_get_idx(listing->rows, i), JSON_C_TO_STRING_PLAIN);

		if (!text ||
		    fprintf(listing->file, "%s\n%s", listing->has_rows ? "," : "", text) < 0)
			return false;
		listing->has_rows = true;
	}
	json_object_array_del_idx(listing->rows, 0, count);
	return true;
}

static bool write_end(struct listing *listing)
{
	return (listing->table->binary || fputs("\n]\n", listing->file) >= 0) &&
	       !fflush(listing->file) && !lseek(fileno(listing->file), 0, SEEK_SET);
}

/* Closing a large file would free all of its pages in one turn. */
static bool discard_some(struct job *job)
{
	struct listing *listing = container_of(job, struct listing, job);

	listing->unwanted -= (off_t)min_u64(listing->unwanted, DISCARD_STEP);
	return listing->unwanted && !ftruncate(fileno(listing->file), listing->unwanted);
}

static void end_table(struct listing *listing)
{
	walk_end(&listing->walk);
	if (listing->table->end)
		listing->table->end(listing);
}

static bool give_up(struct listing *listing)
{
	end_table(listing);
	deferred_reply_refuse(&listing->reply, ENOMEM, CANNOT_LIST, strerror(ENOMEM));
	fflush(listing->file);
	listing->unwanted = lseek(fileno(listing->file), 0, SEEK_END);
	listing->job.step = discard_some;
	return listing->unwanted > 0;
}

static bool list_some(struct job *job)
{
	struct listing *listing = container_of(job, struct listing, job);
	const struct listing_table *table = listing->table;
	bool more = false;

	if (!listing->reply.conn)
		return give_up(listing);
	if (table->all_rows)
		table->all_rows(listing->rows);
	else
		more = table->step ? table->step(listing) : walk_step(&listing->walk);
	if (listing->failed || !write_rows(listing) || (!more && !write_end(listing)))
		return give_up(listing);
	if (!more) {
		end_table(listing);
		deferred_reply_send(&listing->reply, NULL, 0, fileno(listing->file));
	}
	return more;
}

static void free_listing(struct job *job)
{
	struct listing *listing = container_of(job, struct listing, job);

	json_object_put(listing->rows);
	fclose(listing->file);
	free(listing);
}

static FILE *create_file(void)
{
	int fd = memfd_create("umbra-show", MFD_CLOEXEC);
	FILE *file;

	if (fd < 0)
		return NULL;
	file = fdopen(fd, "w");
	if (!file) {
		close(fd);
		errno = ENOMEM;
	}
	return file;
}

int listing_start(struct request *req, const struct listing_table *table)
{
	struct listing *listing = calloc(1, max_u64(table->size, sizeof(*listing)));
	struct json_object *rows = json_object_new_array();
	FILE *file = listing && rows ? create_file() : NULL;

	if (!file) {
		int err = listing && rows ? errno : ENOMEM;

		json_object_put(rows);
		free(listing);
		return request_refuse(req, err, CANNOT_LIST, strerror(err));
	}
	listing->rows = rows;
	listing->table = table;
	listing->walk = table->walk;
	listing->job = (struct job){ .step = list_some, .done = free_listing };
	listing->file = file;
	listing->request = req->in;
	if (!table->binary)
		fputc('[', file);
	request_defer(req, &listing->reply);
	if (table->walk.tables)
		walk_begin(&listing->walk, NULL);
	if (table->begin)
		table->begin(listing);
	job_start(&listing->job);
	return 0;
}

void listing_write(struct listing *listing, const void *data, size_t len)
{
	if (fwrite(data, 1, len, listing->file) != len)
		listing->failed = true;
}

void row_put_number(struct json_object *row, const char *name, uint64_t value)
{
	json_object_object_add(row, name, json_object_new_uint64(value));
}

void row_put_text(struct json_object *row, const char *name, const char *value)
{
	json_object_object_add(row, name, json_object_new_string(value));
}

void row_put_hex(struct json_object *row, const char *name, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%#" PRIx64, value);
	row_put_text(row, name, text);
}

void row_put_device(struct json_object *row, const struct device *device)
{
	row_put_number(row, "host", device->host->index + 1);
	row_put_text(row, "device", device->name);
}

void row_append(struct json_object *rows, struct json_object *row)
{
	if (json_object_array_add(rows, row))
		json_object_put(row);
}

void row_finish(struct json_object *rows, struct json_object *row, struct client *client)
{
	row_put_device(row, client->device);
	row_put_number(row, "pid", client_pid(client));
	row_put_text(row, "command", client->name);
	row_append(rows, row);
}
