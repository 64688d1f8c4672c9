/* MPI's predefined datatypes and operations, and their results computed in plain C. */
#ifndef MPI_CONFORMANCE_REFERENCE_H
#define MPI_CONFORMANCE_REFERENCE_H

#include <mpi.h>
#include <stddef.h>

/* The groups by which the MPI standard says which operation takes which type. */
enum type_group {
	GROUP_C_INTEGER = 1 << 0,
	GROUP_FORTRAN_INTEGER =
		1 << 1, /* with the multi-language types, which have the same rules */
	GROUP_FLOATING_POINT = 1 << 2,
	GROUP_LOGICAL = 1 << 3,
	GROUP_COMPLEX = 1 << 4,
	GROUP_BYTE = 1 << 5,
	GROUP_PAIR = 1 << 6,
	GROUP_CHARACTER = 1 << 7,
};

#define COMPARE_AND_SWAP_GROUPS \
	(GROUP_C_INTEGER | GROUP_FORTRAN_INTEGER | GROUP_LOGICAL | GROUP_BYTE)
#define MAX_EXTENT (2 * sizeof(long double))

/* A scalar within an element. Complex numbers and pairs have two; an absent one has size 0. */
struct field {
	size_t offset, size;
	bool is_signed, is_floating;
};

struct element_type {
	const char *name;
	MPI_Datatype datatype;
	enum type_group group;
	size_t extent;
	struct field fields[2];
};

enum operation_code {
	OP_MAX,
	OP_MIN,
	OP_SUM,
	OP_PROD,
	OP_LAND,
	OP_LOR,
	OP_LXOR,
	OP_BAND,
	OP_BOR,
	OP_BXOR,
	OP_MAXLOC,
	OP_MINLOC,
	OP_REPLACE,
	OP_NO_OP,
	OP_COUNT,
};

struct operation {
	const char *name;
	MPI_Op op;
	unsigned groups; /* the type groups that it takes */
};

extern const struct element_type element_types[];
extern const size_t element_type_count;
extern const struct operation operations[OP_COUNT];

/* Stores the two numbers in the element's fields, converted as C would. */
void store_element(const struct element_type *type, void *element, int first, int second);
/* target = target OP operand */
void apply_operation(const struct element_type *type, enum operation_code code, void *target,
		     const void *operand);
/* Fails the case if one of the first `count` elements differs. Padding is not compared. */
void verify_elements(const struct element_type *type, const char *label, const void *actual,
		     const void *expected, int count);

#endif
