#include "common/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static unsigned depth;
static bool needs_comma;

/* Bytes in the UTF-8 sequence of several at `text`, or 0 if it is not a valid one (RFC 3629). */
static size_t sequence_length(const unsigned char *text)
{
	static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	size_t length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
	uint32_t point = *text & (0x7f >> length);

	if (*text < 0xc0 || *text >= 0xf8)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text[i] & 0x3f);
	}
	if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
		return 0;
	return length;
}

static size_t put_character(const unsigned char *text)
{
	size_t length = *text < 0x80 ? 1 : sequence_length(text);

	if (!length)
		fputs("\\ufffd", stdout);
	else if (*text == '"' || *text == '\\')
		printf("\\%c", *text);
	else if (*text < ' ' || *text == 0x7f)
		printf("\\u%04x", *text);
	else
		fwrite(text, 1, length, stdout);
	return length ? length : 1;
}

static void put_string(const char *text)
{
	putchar('"');
	while (*text)
		text += put_character((const unsigned char *)text);
	putchar('"');
}

static void begin_value(const char *key)
{
	if (needs_comma)
		fputs(", ", stdout);
	needs_comma = true;
	if (key) {
		put_string(key);
		fputs(": ", stdout);
	}
}

void mv_json_open(const char *key, char bracket)
{
	begin_value(key);
	putchar(bracket);
	needs_comma = false;
	depth++;
}

void mv_json_close(char bracket)
{
	putchar(bracket);
	needs_comma = --depth;
	if (!depth)
		putchar('\n');
}

void mv_json_text(const char *key, const char *text)
{
	begin_value(key);
	if (text)
		put_string(text);
	else
		fputs("null", stdout);
}

void mv_json_count(const char *key, uint64_t count)
{
	begin_value(key);
	printf("%" PRIu64, count);
}

void mv_json_real(const char *key, double real)
{
	begin_value(key);
	if (isfinite(real))
		printf("%.6g", real);
	else
		fputs("null", stdout);
}

void mv_json_truth(const char *key, bool truth)
{
	begin_value(key);
	fputs(truth ? "true" : "false", stdout);
}
