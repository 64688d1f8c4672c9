#include "reference.h"

#include <float.h>
#include <stdint.h>
#include <string.h>

#include "conformance.h"

static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are resized by copying bytes");

#define FIELD(type, offset) {offset, sizeof(type), (type) - 1 < (type)1, (type)0.5 == 0.5}
#define SCALAR(name, group, type)                 \
	{                                         \
		#name, name, group, sizeof(type), \
		{                                 \
			FIELD(type, 0)            \
		}                                 \
	}
#define PAIR_EXTENT(first, second) \
	sizeof(struct {            \
		first value;       \
		second index;      \
	})
/* The larger field sets the alignment, so the second starts in the middle. */
#define TWO_FIELDS(label, datatype, group, first, second)                              \
	{                                                                              \
		label, datatype, group, PAIR_EXTENT(first, second),                    \
		{                                                                      \
			FIELD(first, 0), FIELD(second, PAIR_EXTENT(first, second) / 2) \
		}                                                                      \
	}
#define COMPLEX(name, type) TWO_FIELDS(#name, name, GROUP_COMPLEX, type, type)
#define PAIR(name, first, second) TWO_FIELDS(#name, name, GROUP_PAIR, first, second)

/* The optional Fortran types of 16-bit and 128-bit scalars have no portable C counterpart. */
const struct element_type element_types[] = {
	SCALAR(MPI_SIGNED_CHAR, GROUP_C_INTEGER, signed char),
	SCALAR(MPI_UNSIGNED_CHAR, GROUP_C_INTEGER, unsigned char),
	SCALAR(MPI_SHORT, GROUP_C_INTEGER, short),
	SCALAR(MPI_UNSIGNED_SHORT, GROUP_C_INTEGER, unsigned short),
	SCALAR(MPI_INT, GROUP_C_INTEGER, int),
	SCALAR(MPI_UNSIGNED, GROUP_C_INTEGER, unsigned),
	SCALAR(MPI_LONG, GROUP_C_INTEGER, long),
	SCALAR(MPI_UNSIGNED_LONG, GROUP_C_INTEGER, unsigned long),
	SCALAR(MPI_LONG_LONG, GROUP_C_INTEGER, long long),
	SCALAR(MPI_UNSIGNED_LONG_LONG, GROUP_C_INTEGER, unsigned long long),
	SCALAR(MPI_INT8_T, GROUP_C_INTEGER, int8_t),
	SCALAR(MPI_UINT8_T, GROUP_C_INTEGER, uint8_t),
	SCALAR(MPI_INT16_T, GROUP_C_INTEGER, int16_t),
	SCALAR(MPI_UINT16_T, GROUP_C_INTEGER, uint16_t),
	SCALAR(MPI_INT32_T, GROUP_C_INTEGER, int32_t),
	SCALAR(MPI_UINT32_T, GROUP_C_INTEGER, uint32_t),
	SCALAR(MPI_INT64_T, GROUP_C_INTEGER, int64_t),
	SCALAR(MPI_UINT64_T, GROUP_C_INTEGER, uint64_t),
	SCALAR(MPI_INTEGER, GROUP_FORTRAN_INTEGER, MPI_Fint),
	SCALAR(MPI_INTEGER1, GROUP_FORTRAN_INTEGER, int8_t),
	SCALAR(MPI_INTEGER2, GROUP_FORTRAN_INTEGER, int16_t),
	SCALAR(MPI_INTEGER4, GROUP_FORTRAN_INTEGER, int32_t),
	SCALAR(MPI_INTEGER8, GROUP_FORTRAN_INTEGER, int64_t),
	SCALAR(MPI_AINT, GROUP_FORTRAN_INTEGER, MPI_Aint),
	SCALAR(MPI_OFFSET, GROUP_FORTRAN_INTEGER, MPI_Offset),
	SCALAR(MPI_COUNT, GROUP_FORTRAN_INTEGER, MPI_Count),
	SCALAR(MPI_FLOAT, GROUP_FLOATING_POINT, float),
	SCALAR(MPI_DOUBLE, GROUP_FLOATING_POINT, double),
	SCALAR(MPI_LONG_DOUBLE, GROUP_FLOATING_POINT, long double),
	SCALAR(MPI_REAL, GROUP_FLOATING_POINT, float),
	SCALAR(MPI_DOUBLE_PRECISION, GROUP_FLOATING_POINT, double),
	SCALAR(MPI_REAL4, GROUP_FLOATING_POINT, float),
	SCALAR(MPI_REAL8, GROUP_FLOATING_POINT, double),
	SCALAR(MPI_C_BOOL, GROUP_LOGICAL, uint8_t),
	SCALAR(MPI_CXX_BOOL, GROUP_LOGICAL, uint8_t),
	SCALAR(MPI_LOGICAL, GROUP_LOGICAL, MPI_Fint),
	SCALAR(MPI_BYTE, GROUP_BYTE, uint8_t),
	SCALAR(MPI_CHAR, GROUP_CHARACTER, char),
	SCALAR(MPI_WCHAR, GROUP_CHARACTER, wchar_t),
	SCALAR(MPI_CHARACTER, GROUP_CHARACTER, char),
	COMPLEX(MPI_C_FLOAT_COMPLEX, float),
	COMPLEX(MPI_C_DOUBLE_COMPLEX, double),
	COMPLEX(MPI_C_LONG_DOUBLE_COMPLEX, long double),
	COMPLEX(MPI_CXX_FLOAT_COMPLEX, float),
	COMPLEX(MPI_CXX_DOUBLE_COMPLEX, double),
	COMPLEX(MPI_CXX_LONG_DOUBLE_COMPLEX, long double),
	COMPLEX(MPI_COMPLEX, float),
	COMPLEX(MPI_DOUBLE_COMPLEX, double),
	COMPLEX(MPI_COMPLEX8, float),
	COMPLEX(MPI_COMPLEX16, double),
	PAIR(MPI_2INT, int, int),
	PAIR(MPI_SHORT_INT, short, int),
	PAIR(MPI_LONG_INT, long, int),
	PAIR(MPI_FLOAT_INT, float, int),
	PAIR(MPI_DOUBLE_INT, double, int),
	PAIR(MPI_LONG_DOUBLE_INT, long double, int),
	PAIR(MPI_2INTEGER, MPI_Fint, MPI_Fint),
	PAIR(MPI_2REAL, float, float),
	PAIR(MPI_2DOUBLE_PRECISION, double, double),
};

const size_t element_type_count = COUNT_OF(element_types);

#define INTEGER_GROUPS (GROUP_C_INTEGER | GROUP_FORTRAN_INTEGER)
#define ORDERED_GROUPS (INTEGER_GROUPS | GROUP_FLOATING_POINT)

const struct operation operations[OP_COUNT] = {
	[OP_MAX] = {"max", MPI_MAX, ORDERED_GROUPS},
	[OP_MIN] = {"min", MPI_MIN, ORDERED_GROUPS},
	[OP_SUM] = {"sum", MPI_SUM, ORDERED_GROUPS | GROUP_COMPLEX},
	[OP_PROD] = {"prod", MPI_PROD, ORDERED_GROUPS | GROUP_COMPLEX},
	[OP_LAND] = {"land", MPI_LAND, GROUP_C_INTEGER | GROUP_LOGICAL},
	[OP_LOR] = {"lor", MPI_LOR, GROUP_C_INTEGER | GROUP_LOGICAL},
	[OP_LXOR] = {"lxor", MPI_LXOR, GROUP_C_INTEGER | GROUP_LOGICAL},
	[OP_BAND] = {"band", MPI_BAND, INTEGER_GROUPS | GROUP_BYTE},
	[OP_BOR] = {"bor", MPI_BOR, INTEGER_GROUPS | GROUP_BYTE},
	[OP_BXOR] = {"bxor", MPI_BXOR, INTEGER_GROUPS | GROUP_BYTE},
	[OP_MAXLOC] = {"maxloc", MPI_MAXLOC, GROUP_PAIR},
	[OP_MINLOC] = {"minloc", MPI_MINLOC, GROUP_PAIR},
	[OP_REPLACE] = {"replace", MPI_REPLACE, ~0U},
	[OP_NO_OP] = {"no_op", MPI_NO_OP, ~0U},
};

static long double load_field(const struct field *field, const void *element)
{
	const size_t unused_bits = 64 - 8 * field->size;
	union {
		uint64_t integer;
		float single;
		double twice;
		long double extended;
	} value = {};

	memcpy(&value, (const char *)element + field->offset, field->size);
	if (!field->is_floating && field->is_signed)
		return (long double)((int64_t)(value.integer << unused_bits) >> unused_bits);
	if (!field->is_floating)
		return (long double)value.integer;
	if (field->size == sizeof(float))
		return value.single;
	return field->size == sizeof(double) ? value.twice : value.extended;
}

/* Returns an integer's two's complement. */
static uint64_t get_bits(long double integer)
{
	return integer < 0 ? (uint64_t)(int64_t)integer : (uint64_t)integer;
}

static void store_field(const struct field *field, void *element, long double value)
{
	void *address = (char *)element + field->offset;

	if (!field->is_floating)
		memcpy(address, &(uint64_t){get_bits(value)}, field->size);
	else if (field->size == sizeof(float))
		*(float *)address = (float)value;
	else if (field->size == sizeof(double))
		*(double *)address = (double)value;
	else
		*(long double *)address = value;
}

void store_element(const struct element_type *type, void *element, int first, int second)
{
	store_field(&type->fields[0], element, type->group == GROUP_LOGICAL ? first != 0 : first);
	store_field(&type->fields[1], element, second);
}

/* Whether the result of a selecting operation is the operand, and not the target. */
static bool selects_operand(enum operation_code code, const long double target[2],
			    const long double operand[2])
{
	if (code == OP_REPLACE || code == OP_NO_OP)
		return code == OP_REPLACE;
	if (operand[0] == target[0])
		return operand[1] < target[1];
	return (operand[0] > target[0]) == (code == OP_MAX || code == OP_MAXLOC);
}

/* Modulo 2^64; storing the result truncates it to the type's width. */
static uint64_t combine_integers(enum operation_code code, uint64_t left, uint64_t right)
{
	switch (code) {
	case OP_SUM:
		return left + right;
	case OP_PROD:
		return left * right;
	case OP_LAND:
		return left && right;
	case OP_LOR:
		return left || right;
	case OP_LXOR:
		return !left != !right;
	case OP_BAND:
		return left & right;
	case OP_BOR:
		return left | right;
	default:
		return left ^ right;
	}
}

void apply_operation(const struct element_type *type, enum operation_code code, void *target,
		     const void *operand)
{
	const struct field *fields = type->fields;
	const long double left[] = {load_field(&fields[0], target), load_field(&fields[1], target)};
	const long double right[] = {load_field(&fields[0], operand),
				     load_field(&fields[1], operand)};

	if (code == OP_MAX || code == OP_MIN || code >= OP_MAXLOC) {
		if (selects_operand(code, left, right))
			memcpy(target, operand, type->extent);
	} else if (!fields[0].is_floating) {
		store_field(
			&fields[0], target,
			(long double)combine_integers(code, get_bits(left[0]), get_bits(right[0])));
	} else if (code == OP_SUM) {
		store_field(&fields[0], target, left[0] + right[0]);
		store_field(&fields[1], target, left[1] + right[1]);
	} else {
		/* A real number is a complex one whose imaginary part loads as 0. */
		store_field(&fields[0], target, left[0] * right[0] - left[1] * right[1]);
		store_field(&fields[1], target, left[0] * right[1] + left[1] * right[0]);
	}
}

void verify_elements(const struct element_type *type, const char *label, const void *actual,
		     const void *expected, int count)
{
	for (int i = 0; i < 2 * count; i++) {
		const struct field *field = &type->fields[i % 2];
		const size_t offset = (size_t)(i / 2) * type->extent;
		const long double actual_value = load_field(field, (const char *)actual + offset);
		const long double expected_value =
			load_field(field, (const char *)expected + offset);

		if (actual_value != expected_value)
			report_failure("field %d of element %d of the %s is %.0Lf, expected %.0Lf",
				       i % 2, i / 2, label, actual_value, expected_value);
	}
}
