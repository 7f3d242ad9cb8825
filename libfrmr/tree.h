/* SPDX-License-Identifier: MIT */
/* The red-black tree of pools. The caller locks it. */
#ifndef FRMR_TREE_H
#define FRMR_TREE_H

#include <bsd/sys/tree.h>
#include <frmr/frmr.h>
#include <stdatomic.h>

/*
 * A pool is a node of the tree, and holds only what a lookup touches. Nodes lie side by side in
 * chunks: scattered among their much larger stores, thousands would not stay in the cache.
 */
struct frmr_pool {
	struct frmr_key key;
	RB_ENTRY(frmr_pool) links;

	/* Rises only under the set's lock, so it stays 0 while that is held for writing. */
	atomic_size_t refs;

	union {
		struct frmr_store *store;
		struct frmr_pool *next_spare;
	};
};

/* All zeros is an empty tree. */
struct frmr_tree {
	RB_HEAD(frmr_nodes, frmr_pool) nodes;
	struct frmr_chunk *chunks;
	struct frmr_pool *spare;
};

enum frmr_match {
	FRMR_MATCH_EXACT,
	FRMR_MATCH_FIT, /* the least size that is equal, or larger but less than double */
};

struct frmr_pool *frmr_tree_find(struct frmr_tree *tree, const struct frmr_key *key,
				 enum frmr_match match);

/* Returns the node of @key, which holds @store if the key is new, or NULL for lack of memory. */
struct frmr_pool *frmr_tree_add(struct frmr_tree *tree, const struct frmr_key *key,
				struct frmr_store *store);

/* Removing the last node frees all of the tree's memory. */
void frmr_tree_remove(struct frmr_tree *tree, struct frmr_pool *node);

/* Walks in key order. NULL comes before the first node and after the last. */
struct frmr_pool *frmr_tree_next(struct frmr_tree *tree, struct frmr_pool *node);

#endif
