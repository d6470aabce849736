/* A static glibc would load the machine's own name-service modules, which are built for another glibc and can crash it. */
#include <nss.h>

__attribute__((constructor)) static void use_only_built_in_modules(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
