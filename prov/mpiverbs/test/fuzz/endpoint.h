/*
 * A live endpoint whose application the input drives, so that what peers send meets posted
 * receives, windows and operations under way. There is no service thread.
 *
 * Buffers are freed the moment that they are reported or closed, so a late access is caught. Each
 * operation must be reported once, and a window that peers may not write must stay as it is.
 */
#ifndef MV_TEST_FUZZ_ENDPOINT_H
#define MV_TEST_FUZZ_ENDPOINT_H

#include "input.h"
#include "proto/peer.h"

#define PEERS 2

extern struct mv_engine engine;
extern struct mv_proto endpoint;
/* The address vector. */
extern struct mv_name peers[PEERS];

void prepare_endpoint(void);
void open_endpoint(struct mv_nics *nics);
void close_endpoint(void);

void post_receive(void);

/* One call of the application's, or a run of progress, watches or timers. */
void take_application_step(void);

/* Answers the descriptors that are readable, as the service thread would. */
void answer_watches(void);

/* A record that is right, nearly right or anything at all. The caller frees it. */
struct mv_record *take_record(size_t *length);

#endif
