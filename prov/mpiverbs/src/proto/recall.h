/* Ends the operations of one context, while the rest of its endpoint goes on. */
#ifndef MV_PROTO_RECALL_H
#define MV_PROTO_RECALL_H

#include "proto/proto.h"

/*
 * After this, no transfer whose sink is `closing` touches its buffer or that sink. Those that
 * cannot be stopped are waited for, and after the timeout their peers fail. Posted receives are the
 * caller's to cancel. Needs mv_engine_lock, which it drops while it waits.
 */
void mv_recall(struct mv_proto *proto);

#endif
