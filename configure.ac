AC_INIT([mpiverbs], [0.1.0])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Werror])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ < 16 && __clang_major__ < 22
#error
#endif]])], [], [AC_MSG_ERROR([$CC is too old. Name GCC 16 or Clang 22, or a later one, with CC=])])
AM_PROG_AR
LT_INIT([disable-static])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: apt-get install pkg-config])])

dnl MV_REQUIRE(VARIABLE, pkg-config module, Debian package)
AC_DEFUN([MV_REQUIRE], [PKG_CHECK_MODULES([$1], [$2], [], [missing="$missing $3"])])
missing=
MV_REQUIRE([FABRIC], [libfabric >= 1.17], [libfabric-dev])
MV_REQUIRE([VERBS], [libibverbs >= 1.14], [libibverbs-dev])
MV_REQUIRE([RDMACM], [librdmacm], [librdmacm-dev])
MV_REQUIRE([HWLOC], [hwloc >= 2], [libhwloc-dev])
MV_REQUIRE([NETLINK], [libnl-route-3.0], [libnl-route-3-dev])
MV_REQUIRE([CMOCKA], [cmocka], [libcmocka-dev])
AS_IF([test -n "$missing"],
      [AC_MSG_ERROR([libraries are missing. On Debian: apt-get install$missing])])

AC_ARG_ENABLE([werror],
	      [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

dnl The layers call each other for every message, so they are inlined across files.
AC_ARG_ENABLE([debug],
	      [AS_HELP_STRING([--enable-debug],
			      [check internal invariants, and do not optimise across files])])
dnl Gathering a header's fields into a vector takes more instructions than storing each.
AS_IF([test "$enable_debug" != yes],
      [AC_SUBST([OPTIMISE], ["-DNDEBUG -flto=auto -fno-tree-slp-vectorize"])])
dnl GCC clears and copies small structs with `rep`, whose start takes longer than a whole message.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#if !defined __x86_64__ || defined __clang__
#error
#endif]])], [test "$enable_debug" = yes || OPTIMISE="$OPTIMISE -mstringop-strategy=libcall"])

AC_CONFIG_FILES([Makefile mpiverbs.spec])
AC_CONFIG_FILES([util/mpiverbs-check], [chmod +x util/mpiverbs-check])
AC_CONFIG_FILES([util/mpiverbs-run], [chmod +x util/mpiverbs-run])
AC_OUTPUT
