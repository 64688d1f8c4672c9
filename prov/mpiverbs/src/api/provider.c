/* The plug-in's entry point. */
#include <stdlib.h>

#include "api/fabric.h"
#include "api/info.h"
#include "base/service.h"
#include "base/settings.h"

FI_EXT_INI;

FI_EXT_INI
{
	char *minor;
	unsigned long major = strtoul(PACKAGE_VERSION, &minor, 10);

	mv_provider.version = FI_VERSION(major, strtoul(minor + 1, NULL, 10));
	/* libfabric skips a provider that is older than its caller, and we serve each version. */
	mv_provider.fi_version = fi_version();
	mv_provider.getinfo = mv_getinfo;
	mv_provider.fabric = mv_fabric_open;
	/* libfabric's destructor calls this: after atexit handlers, which may still communicate. */
	mv_provider.cleanup = mv_service_finish;
	mv_settings_define();
	return &mv_provider;
}
