ACLOCAL_AMFLAGS = -I config

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/prov/mpiverbs/src \
	$(FABRIC_CFLAGS) $(VERBS_CFLAGS) $(RDMACM_CFLAGS) $(HWLOC_CFLAGS) $(NETLINK_CFLAGS) \
	$(CMOCKA_CFLAGS)
AM_CFLAGS = -std=gnu23 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes $(WERROR)

# Each folder's Makefile.include adds to these.
core_sources =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
check_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = .ci .clang-format .clang-tidy autogen.sh CHANGELOG.md CONTRIBUTING.md COPYING docs \
	debian/changelog debian/control debian/copyright debian/rules debian/source mpiverbs.spec

include prov/mpiverbs/Makefile.include
include util/Makefile.include
include man/Makefile.include
include fabtests/Makefile.include
include fabtests/benchmarks/Makefile.include
include fabtests/testbed/softhca/Makefile.include

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/docs/*.md $(srcdir)/docs/*.svg '$(DESTDIR)$(docdir)'

uninstall-local:
	for page in $(srcdir)/docs/*; do rm -f '$(DESTDIR)$(docdir)'/"$${page##*/}"; done
