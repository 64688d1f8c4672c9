/* The process's service thread. It runs while any engine is open. */
#ifndef MV_BASE_SERVICE_H
#define MV_BASE_SERVICE_H

#include "base/engine.h"

/* Neither may be called with an engine's lock held. */
int mv_service_add(struct mv_engine *engine);
void mv_service_remove(struct mv_engine *engine);

/* While the application polls, the thread's visits grow to this many ticks apart. */
#define MV_TICK_STRETCH 8

/* When the thread next wakes for the engine, or MV_NEVER. Safe from any thread. */
void mv_engine_set_alarm(struct mv_engine *engine, uint64_t time);

/* Makes the thread look at every engine again. */
void mv_service_wake(void);

/* At exit: waits, for at most the timeout, until endpoints left open have lost nothing. */
void mv_service_finish(void);

/* Starts a thread that takes none of the user's signals. Returns a negative FI code. */
int mv_thread_start(pthread_t *thread, void *(*body)(void *), void *argument, const char *name);

/* The lock as engine.c gives it to this thread: it leaves the engine's sleep as it is. */
bool mv_engine_seize(struct mv_engine *engine, uint64_t deadline);

/* Lets another thread or process run, in a wait that has no descriptor to sleep on. */
void mv_nap(void);

#endif
