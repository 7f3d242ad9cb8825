// SPDX-License-Identifier: MIT
#include "tree.h"

#include <stdlib.h>

#define CHUNK_NODES 56

struct frmr_chunk {
	struct frmr_chunk *next;
	struct frmr_pool nodes[CHUNK_NODES];
};

static inline int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* Compares all but the size. */
static inline int compare_kinds(const struct frmr_key *a, const struct frmr_key *b)
{
	if (a->ats != b->ats)
		return compare(a->ats, b->ats);
	if (a->access_flags != b->access_flags)
		return compare(a->access_flags, b->access_flags);
	if (a->vendor_key != b->vendor_key)
		return compare(a->vendor_key, b->vendor_key);
	return compare(a->kernel_vendor_key, b->kernel_vendor_key);
}

static inline int compare_nodes(const struct frmr_pool *a, const struct frmr_pool *b)
{
	int order = compare_kinds(&a->key, &b->key);

	return order ? order : compare(a->key.num_dma_blocks, b->key.num_dma_blocks);
}

/* RB_GENERATE_STATIC needs __unused, which libbsd does not define. */
RB_PROTOTYPE_INTERNAL(frmr_nodes, frmr_pool, links, compare_nodes, static __attribute__((unused)))
RB_GENERATE_INTERNAL(frmr_nodes, frmr_pool, links, compare_nodes, static)

/* Sizes of one kind are neighbours, so the first node at or after @key is the tightest. */
struct frmr_pool *frmr_tree_find(struct frmr_tree *tree, const struct frmr_key *key,
				 enum frmr_match match)
{
	struct frmr_pool probe, *node;
	uint64_t excess;

	probe.key = *key;
	node = RB_NFIND(frmr_nodes, &tree->nodes, &probe);
	if (!node || compare_kinds(&node->key, key))
		return NULL;

	excess = node->key.num_dma_blocks - key->num_dma_blocks;
	return !excess || (match == FRMR_MATCH_FIT && excess < key->num_dma_blocks) ? node : NULL;
}

static void add_spare(struct frmr_tree *tree, struct frmr_pool *node)
{
	node->next_spare = tree->spare;
	tree->spare = node;
}

static struct frmr_pool *take_spare(struct frmr_tree *tree)
{
	struct frmr_pool *node = tree->spare;
	struct frmr_chunk *chunk;

	if (node) {
		tree->spare = node->next_spare;
		return node;
	}

	chunk = malloc(sizeof(*chunk));
	if (!chunk)
		return NULL;
	chunk->next = tree->chunks;
	tree->chunks = chunk;
	for (size_t i = 1; i < CHUNK_NODES; i++)
		add_spare(tree, &chunk->nodes[i]);
	return &chunk->nodes[0];
}

struct frmr_pool *frmr_tree_add(struct frmr_tree *tree, const struct frmr_key *key,
				struct frmr_store *store)
{
	struct frmr_pool *node = take_spare(tree), *existing;

	if (!node)
		return NULL;

	node->key = *key;
	node->store = store;
	atomic_init(&node->refs, 0);
	existing = RB_INSERT(frmr_nodes, &tree->nodes, node);
	if (!existing)
		return node;
	add_spare(tree, node);
	return existing;
}

void frmr_tree_remove(struct frmr_tree *tree, struct frmr_pool *node)
{
	RB_REMOVE(frmr_nodes, &tree->nodes, node);
	add_spare(tree, node);
	if (!RB_EMPTY(&tree->nodes))
		return;

	tree->spare = NULL;
	while (tree->chunks) {
		struct frmr_chunk *chunk = tree->chunks;

		tree->chunks = chunk->next;
		free(chunk);
	}
}

struct frmr_pool *frmr_tree_next(struct frmr_tree *tree, struct frmr_pool *node)
{
	return node ? RB_NEXT(frmr_nodes, &tree->nodes, node) : RB_MIN(frmr_nodes, &tree->nodes);
}
