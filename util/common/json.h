/* Writes JSON to standard output, each outermost value on one line. */
#ifndef MV_UTIL_JSON_H
#define MV_UTIL_JSON_H

#include "base/common.h"

/* `key` is NULL for an element of an array, and for the outermost value. */
void mv_json_open(const char *key, char bracket);
void mv_json_close(char bracket);

/* NULL gives null. A byte that is not part of valid UTF-8 gives U+FFFD. */
void mv_json_text(const char *key, const char *text);
void mv_json_count(const char *key, uint64_t count);
void mv_json_real(const char *key, double real);
void mv_json_truth(const char *key, bool truth);

#endif
